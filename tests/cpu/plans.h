#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "engine/planning/plan.h"

namespace parityd {

// `max_element` is one less than a power of two.
inline Matrix MakeRandomMatrix(const Field& field, size_t row_count, size_t column_count,
                               uint16_t max_element, std::mt19937& random) {
  std::vector<uint16_t> entries(row_count * column_count);
  for (uint16_t& entry : entries) entry = random() & max_element;
  return Matrix::FromEntries(field, row_count, column_count, std::move(entries));
}

// outputs = matrix * the first inputs + the other inputs.
inline Plan MakeProductPlan(const Matrix& matrix,
                            std::optional<Transform> transform = std::nullopt) {
  const auto row_count = static_cast<uint32_t>(matrix.rows.size());
  const auto column_count = static_cast<uint32_t>(matrix.columns.size());
  return {.field = matrix.field,
          .input_count = column_count + row_count,
          .output_count = row_count,
          .steps = {{0, column_count + row_count, column_count, matrix, std::move(transform)}}};
}

}  // namespace parityd
