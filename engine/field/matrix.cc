#include "engine/field/matrix.h"

#include <utility>

namespace parityd {
namespace {

std::vector<ScaledPoint> SelectPoints(const std::vector<ScaledPoint>& points,
                                      std::span<const uint32_t> indexes) {
  std::vector<ScaledPoint> selected(indexes.size());
  for (size_t i = 0; i < indexes.size(); ++i) selected[i] = points[indexes[i]];
  return selected;
}

}  // namespace

Matrix Matrix::FromEntries(const Field& field, size_t row_count, size_t column_count,
                           std::vector<uint16_t> entries) {
  return {.field = &field,
          .form = Form::kTable,
          .rows = MakeConsecutivePoints(0, row_count),
          .columns = MakeConsecutivePoints(0, column_count),
          .table = std::make_shared<const std::vector<uint16_t>>(std::move(entries)),
          .table_stride = static_cast<uint32_t>(column_count)};
}

Matrix Matrix::Select(std::span<const uint32_t> row_indexes,
                      std::span<const uint32_t> column_indexes) const {
  return {
      field, form,        SelectPoints(rows, row_indexes), SelectPoints(columns, column_indexes),
      table, table_stride};
}

std::vector<ScaledPoint> MakeConsecutivePoints(uint32_t first, size_t count) {
  std::vector<ScaledPoint> points(count);
  for (size_t i = 0; i < count; ++i) points[i].point = first + i;
  return points;
}

}  // namespace parityd
