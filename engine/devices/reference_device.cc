#include "engine/devices/reference_device.h"

#include <algorithm>

#include "common/status_macros.h"

namespace parityd {
namespace {

// Every row of a plan at one symbol index.
using Column = std::vector<uint16_t>;

void RunStep(const Step& step, Column& column) {
  const Matrix& matrix = step.matrix;
  for (size_t i = 0; i < matrix.rows.size(); ++i) {
    uint16_t sum = step.addend ? column[*step.addend + i] : 0;
    for (size_t j = 0; j < matrix.columns.size(); ++j) {
      sum ^= matrix.field->Multiply(matrix.At(i, j), column[step.source + j]);
    }
    column[step.target + i] = sum;
  }
}

void RunStripe(Tile& tile, size_t stripe) {
  const Plan& plan = *tile.plan;
  const Field& field = *plan.field;
  const size_t input_offset = tile.input_offset() + stripe * tile.stripes.input_stride;
  const size_t output_offset = tile.output_offset() + stripe * tile.stripes.output_stride;
  Column column(plan.row_count());
  for (size_t symbol = 0; symbol < tile.bytes / field.symbol_bytes(); ++symbol) {
    for (size_t i = 0; i < plan.input_count; ++i) {
      column[i] = field.ReadSymbol({tile.inputs[i] + input_offset, tile.bytes}, symbol);
    }
    for (const Step& step : plan.steps) RunStep(step, column);
    for (size_t i = 0; i < plan.output_count; ++i) {
      field.WriteSymbol({tile.outputs[i] + output_offset, tile.bytes}, symbol,
                        column[plan.first_output() + i]);
    }
    tile.consistent &= std::all_of(column.begin() + plan.first_check(), column.end(),
                                   [](uint16_t value) { return value == 0; });
  }
}

}  // namespace

absl::StatusOr<StageSeconds> ReferenceDevice::RunBatch(std::span<Tile> batch,
                                                       OutputWriteGuard& guard) {
  RETURN_IF_ERROR(guard.AllowWrites({}));
  for (Tile& tile : batch) {
    tile.consistent = true;
    for (size_t stripe = 0; stripe < tile.stripes.count; ++stripe) RunStripe(tile, stripe);
  }
  guard.FinishWrites({});
  return StageSeconds{};
}

}  // namespace parityd
