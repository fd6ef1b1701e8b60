#include "engine/devices/opencl/step_tasks.h"

#include <algorithm>

#include "common/arithmetic.h"
#include "kernels/tasks.h"

namespace parityd {
namespace {

using namespace kernel;

static_assert(static_cast<uint32_t>(Matrix::Form::kCauchy) == kCauchyForm &&
              static_cast<uint32_t>(Matrix::Form::kPower) == kPowerForm);

// The order of GetStepArrays.
enum MatrixArray { kRowPoints, kColumnPoints, kEntries };
enum TransformArray { kInputPoints, kInputSlots, kOutputPoints, kOutputSlots };

template <typename T>
std::span<const uint8_t> ViewAsBytes(const std::vector<T>& values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(T)};
}

size_t CountMatrixVectors(size_t rows, size_t columns) {
  return DivideUp(rows, kBlockRows) * DivideUp(columns, kBlockColumns) * kBlockVectors;
}

size_t GetRowsPerPhase(const Matrix& matrix, size_t max_matrix_vectors) {
  const size_t blocks =
      std::max<size_t>(max_matrix_vectors / CountMatrixVectors(1, matrix.columns.size()), 1);
  return std::min(blocks * kBlockRows, matrix.rows.size());
}

uint32_t GetRowOffset(const StepLayout& layout, size_t row) {
  return layout.first_row + row * layout.pitch;
}

uint32_t GetAddendOffset(const Step& step, const StepLayout& layout, size_t row) {
  return step.addend ? GetRowOffset(layout, *step.addend + row) : uint32_t{kInvalidOffset};
}

void AddProduct(const Step& step, const StepLayout& layout, size_t& phase, LaunchList& launches) {
  const Matrix& matrix = step.matrix;
  const uint32_t columns = matrix.columns.size();
  const size_t rows_per_phase = GetRowsPerPhase(matrix, layout.max_matrix_vectors);
  for (size_t first = 0; first < matrix.rows.size(); first += rows_per_phase, ++phase) {
    const uint32_t rows = std::min(rows_per_phase, matrix.rows.size() - first);
    if (layout.expands) {
      const ExpandTask task{
          .rows = rows,
          .columns = columns,
          .rows_offset =
              static_cast<uint32_t>(layout.arrays[kRowPoints] + first * sizeof(ScaledPoint)),
          .columns_offset = layout.arrays[kColumnPoints],
          .table_offset = matrix.form == Matrix::Form::kTable ? layout.arrays[kEntries] : 0,
          .table_stride = matrix.table_stride,
          .form = static_cast<uint32_t>(matrix.form),
          .field = static_cast<uint32_t>(matrix.field->id()),
          .order = matrix.field->order(),
          .matrix = layout.matrix};
      constexpr size_t kVectorsPerGroup = size_t{4} * kGroupSize;
      launches.Add(phase, KernelKind::kExpand, task,
                   DivideUp(CountMatrixVectors(rows, columns), kVectorsPerGroup));
    }
    const MultiplyTask task{.rows = rows,
                            .columns = columns,
                            .pitch = layout.pitch,
                            .source = GetRowOffset(layout, step.source),
                            .target = GetRowOffset(layout, step.target + first),
                            .addend = GetAddendOffset(step, layout, first),
                            .matrix = layout.matrix};
    launches.Add(phase, layout.multiply, task,
                 layout.multiply == KernelKind::kTensorMultiply
                     ? DivideUp(rows, kTensorRows) * DivideUp(layout.pitch, kTensorVectors)
                     : DivideUp(rows, kPortableRows) * DivideUp(layout.pitch, kPortableVectors));
  }
}

void AddTransform(const Step& step, const StepLayout& layout, size_t& phase, LaunchList& launches) {
  const Transform& transform = *step.transform;
  const uint32_t parts = DivideUp(transform.levels, kTransformMaxLevels);
  const auto add = [&](TransformTask task, uint32_t part) {
    task.field = step.matrix.field->id();
    task.pitch = layout.pitch;
    task.levels = transform.levels;
    task.first_level = transform.levels * part / parts;
    task.level_count = transform.levels * (part + 1) / parts - task.first_level;
    const size_t lines =
        (size_t{task.groups} << (task.levels - task.level_count)) * (task.pitch / 2);
    const size_t lines_per_group =
        std::min<size_t>(kTransformGroupUnits >> task.level_count, kGroupSize);
    launches.Add(phase++, KernelKind::kTransform, task, DivideUp(lines, lines_per_group));
  };

  const uint32_t input_groups = transform.inputs.first_points.size();
  for (uint32_t part = 0; part < parts; ++part) {
    add({.groups = input_groups,
         .points_offset = layout.arrays[kInputPoints],
         .slots_offset = part == 0 ? layout.arrays[kInputSlots] : uint32_t{kInvalidOffset},
         .from = part == 0 ? GetRowOffset(layout, step.source) : layout.slots,
         .to = layout.slots},
        part);
  }
  const uint32_t output_slots = layout.slots + transform.inputs.slots.size() * layout.pitch;
  for (uint32_t part = parts; part-- > 0;) {
    add({.to_values = 1,
         .groups = static_cast<uint32_t>(transform.outputs.first_points.size()),
         .points_offset = layout.arrays[kOutputPoints],
         .slots_offset = part == 0 ? layout.arrays[kOutputSlots] : uint32_t{kInvalidOffset},
         .from = part == parts - 1 ? layout.slots : output_slots,
         .from_groups = part == parts - 1 ? input_groups : 0,
         .to = part == 0 ? GetRowOffset(layout, step.target) : output_slots,
         .addend = GetAddendOffset(step, layout, 0)},
        part);
  }
}

}  // namespace

std::vector<std::span<const uint8_t>> GetStepArrays(const Step& step) {
  if (const auto& transform = step.transform) {
    return {ViewAsBytes(transform->inputs.first_points), ViewAsBytes(transform->inputs.slots),
            ViewAsBytes(transform->outputs.first_points), ViewAsBytes(transform->outputs.slots)};
  }
  std::vector arrays = {ViewAsBytes(step.matrix.rows), ViewAsBytes(step.matrix.columns)};
  if (step.matrix.form == Matrix::Form::kTable) arrays.push_back(ViewAsBytes(*step.matrix.table));
  return arrays;
}

StepResources GetStepResources(const Step& step, size_t max_matrix_vectors) {
  if (const auto& transform = step.transform) {
    return {.slot_rows = transform->inputs.slots.size() + transform->outputs.slots.size(),
            .phases = 2 * DivideUp(transform->levels, kTransformMaxLevels)};
  }
  const size_t rows_per_phase = GetRowsPerPhase(step.matrix, max_matrix_vectors);
  return {.matrix_vectors = CountMatrixVectors(rows_per_phase, step.matrix.columns.size()),
          .phases = DivideUp(step.matrix.rows.size(), rows_per_phase)};
}

void AddStepTasks(const Step& step, const StepLayout& layout, size_t& phase, LaunchList& launches) {
  (step.transform ? AddTransform : AddProduct)(step, layout, phase, launches);
}

}  // namespace parityd
