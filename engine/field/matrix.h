#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/field/field.h"

namespace parityd {

// A row or a column of a Matrix. The OpenCL kernels depend on this memory layout.
struct ScaledPoint {
  uint16_t point = 0;
  uint16_t scale = 1;  // Never zero.
};

// A matrix defined by a formula, so that a plan's size is linear in the shard count. The entry at
// row r and column c is r.scale * c.scale * f(r.point, c.point).
struct Matrix {
  enum class Form : uint32_t {
    kCauchy,  // f(x, y) = 1 / (x ^ y); no point occurs twice.
    kPower,   // f(x, y) = Exp(x * y), an integer product.
    kTable,   // f(x, y) = table[x * table_stride + y].
  };

  // `entries` is in row-major order.
  static Matrix FromEntries(const Field& field, size_t row_count, size_t column_count,
                            std::vector<uint16_t> entries);

  uint16_t At(size_t row, size_t column) const {
    const ScaledPoint r = rows[row];
    const ScaledPoint c = columns[column];
    const uint32_t log_scale = field->Log(r.scale) + field->Log(c.scale);
    if (form == Form::kCauchy) {
      return field->Exp(log_scale + field->order() - field->Log(r.point ^ c.point));
    }
    if (form == Form::kPower) {
      return field->Exp(log_scale + uint32_t{r.point} * c.point % field->order());
    }
    return field->Multiply(field->Exp(log_scale),
                           (*table)[size_t{r.point} * table_stride + c.point]);
  }

  // The submatrix with these rows and columns, in this order.
  Matrix Select(std::span<const uint32_t> row_indexes,
                std::span<const uint32_t> column_indexes) const;

  const Field* field = nullptr;
  Form form = Form::kCauchy;
  std::vector<ScaledPoint> rows;
  std::vector<ScaledPoint> columns;
  std::shared_ptr<const std::vector<uint16_t>> table;
  uint32_t table_stride = 0;
};

// Returns the `count` points first, first + 1, ..., each with scale 1.
std::vector<ScaledPoint> MakeConsecutivePoints(uint32_t first, size_t count);

}  // namespace parityd
