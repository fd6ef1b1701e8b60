#include "engine/planning/pull_back.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/arithmetic.h"
#include "common/status_macros.h"
#include "engine/field/row_arithmetic.h"
#include "engine/planning/additive_fft.h"
#include "engine/planning/transform.h"

namespace parityd {
namespace {

// Relative to computing one matrix entry on the host.
constexpr CostModel kHostCosts{.butterfly = 3, .transform_slot = 6};
constexpr uint32_t kOrder16 = 65535;

// Writes the matrix row with the point `x`, without the row and column scales.
void FillUnscaledRow(const Matrix& matrix, uint32_t x, std::span<uint16_t> entries) {
  const Field& field = *matrix.field;
  const auto fill = [&](auto get_entry) {
    std::ranges::transform(matrix.columns, entries.begin(), get_entry, &ScaledPoint::point);
  };
  if (matrix.form == Matrix::Form::kCauchy) {
    fill([&](uint32_t y) { return field.Exp(field.order() - field.Log(x ^ y)); });
  } else if (matrix.form == Matrix::Form::kTable) {
    fill([&](uint32_t y) { return (*matrix.table)[size_t{x} * matrix.table_stride + y]; });
  } else if (field.order() == kOrder16) {  // A constant modulus compiles to a multiplication.
    fill([&](uint32_t y) { return field.Exp(x * y % kOrder16); });
  } else {
    fill([&](uint32_t y) { return field.Exp(x * y % field.order()); });
  }
}

absl::Status PullBackByRows(const Matrix& matrix, size_t target, size_t source, RowWeights& weights,
                            CancellationThrottle& throttle) {
  constexpr size_t kMinPaddedColumns = 16;
  constexpr size_t kVectorElements = 32;
  constexpr size_t kMaxTableSparsity = 4;
  const Field& field = *matrix.field;
  const size_t column_count = matrix.columns.size();
  // Multiplying a dense range of a table row in place is faster than gathering its columns.
  const auto [first, last] = std::ranges::minmax(matrix.columns, {}, &ScaledPoint::point);
  const size_t range_size = last.point - first.point + 1;
  const bool reads_table =
      matrix.form == Matrix::Form::kTable && range_size <= kMaxTableSparsity * column_count;
  std::vector<uint16_t> buffer(
      column_count < kMinPaddedColumns ? column_count : RoundUp(column_count, kVectorElements));
  RowWeights sums(weights.size(), reads_table ? range_size : buffer.size());

  for (size_t row = 0; row < matrix.rows.size(); ++row) {
    const ScaledPoint x = matrix.rows[row];
    std::span<const uint16_t> entries;
    for (size_t i = 0; i < weights.size(); ++i) {
      const uint16_t weight = weights[i][target + row];
      if (weight == 0) continue;
      if (reads_table) {
        entries = {&(*matrix.table)[size_t{x.point} * matrix.table_stride + first.point],
                   range_size};
      } else if (entries.empty()) {
        FillUnscaledRow(matrix, x.point, buffer);
        entries = buffer;
      }
      MultiplyAddRow(field, field.Multiply(weight, x.scale), entries, sums[i]);
    }
    RETURN_IF_ERROR(throttle.Poll(entries.size()));
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    for (size_t j = 0; j < column_count; ++j) {
      const ScaledPoint y = matrix.columns[j];
      weights[i][source + j] ^=
          field.Multiply(sums[i][reads_table ? y.point - first.point : j], y.scale);
    }
  }
  return absl::OkStatus();
}

absl::Status PullBackByAdditiveFft(const Matrix& matrix, size_t target, size_t source,
                                   RowWeights& weights, CancellationThrottle& throttle) {
  const Field& field = *matrix.field;
  // The Cauchy formula is symmetric, so exchanging rows and columns transposes the matrix.
  const Transform transform =
      *MakeTransform({.field = &field, .rows = matrix.columns, .columns = matrix.rows}, kHostCosts);
  const size_t width = weights.size();
  const size_t slot_count = size_t{1} << transform.levels;
  std::vector<uint16_t> coefficients(slot_count * width);
  std::vector<uint16_t> slots(slot_count * width);
  const auto multiply = [&](uint32_t log_scale, uint16_t value) {
    return value == 0 ? 0 : field.Exp(log_scale + field.Log(value));
  };
  for (size_t group = 0; group < transform.inputs.first_points.size(); ++group) {
    RETURN_IF_ERROR(throttle.Poll(slots.size() * transform.levels));
    std::ranges::fill(slots, 0);
    for (size_t s = 0; s < slot_count; ++s) {
      const auto [row, scale] = transform.inputs.slots[group * slot_count + s];
      if (scale == 0) continue;
      const uint32_t log_scale = field.Log(scale);
      for (size_t i = 0; i < width; ++i) {
        slots[s * width + i] = multiply(log_scale, weights[i][target + row]);
      }
    }
    TransformToCoefficients(field, transform.inputs.first_points[group], width, slots);
    for (size_t i = 0; i < slots.size(); ++i) coefficients[i] ^= slots[i];
  }
  for (size_t group = 0; group < transform.outputs.first_points.size(); ++group) {
    RETURN_IF_ERROR(throttle.Poll(slots.size() * transform.levels));
    slots = coefficients;
    TransformToValues(field, transform.outputs.first_points[group], width, slots);
    for (size_t s = 0; s < slot_count; ++s) {
      const auto [row, scale] = transform.outputs.slots[group * slot_count + s];
      if (scale == 0) continue;
      const uint32_t log_scale = field.Log(scale);
      for (size_t i = 0; i < width; ++i) {
        weights[i][source + row] ^= multiply(log_scale, slots[s * width + i]);
      }
    }
  }
  return absl::OkStatus();
}

// A power matrix is a submatrix of the DFT of length 65535 = 255 * 257. The prime-factor algorithm
// indexes a point by its two residues, and runs one dense DFT along each axis.
absl::Status PullBackByDft(const Matrix& matrix, size_t target, size_t source, RowWeights& weights,
                           CancellationThrottle& throttle) {
  const Field& field = *matrix.field;
  const size_t width = weights.size();
  const auto get_offset = [&](uint32_t point) { return (point % 255 * 257 + point % 257) * width; };
  std::vector<uint16_t> values(kOrder16 * width);
  for (size_t row = 0; row < matrix.rows.size(); ++row) {
    const ScaledPoint x = matrix.rows[row];
    for (size_t i = 0; i < width; ++i) {
      values[get_offset(x.point) + i] ^= field.Multiply(x.scale, weights[i][target + row]);
    }
  }
  std::vector<uint16_t> transposed(values.size());
  for (const size_t length : {255, 257}) {
    const size_t other_length = kOrder16 / length;
    // Congruent to 1 modulo `length` and to 0 modulo `other_length`.
    const size_t log_root = 128 * other_length;
    std::vector<uint16_t> sum(other_length * width);
    for (size_t y = 0; y < length; ++y) {
      RETURN_IF_ERROR(throttle.Poll(values.size()));
      std::ranges::fill(sum, 0);
      for (size_t x = 0; x < length; ++x) {
        MultiplyAddRow(field, field.Exp(log_root * x * y % kOrder16),
                       std::span(values).subspan(x * sum.size(), sum.size()), sum);
      }
      for (size_t j = 0; j < other_length; ++j) {
        std::copy_n(&sum[j * width], width, &transposed[(j * length + y) * width]);
      }
    }
    values.swap(transposed);
  }
  for (size_t j = 0; j < matrix.columns.size(); ++j) {
    const ScaledPoint y = matrix.columns[j];
    for (size_t i = 0; i < width; ++i) {
      weights[i][source + j] ^= field.Multiply(y.scale, values[get_offset(y.point) + i]);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PullBack(const Matrix& matrix, size_t target, size_t source, RowWeights& weights,
                      CancellationThrottle& throttle) {
  constexpr size_t kMinDftEntries = size_t{1} << 23;
  const size_t entry_count = matrix.rows.size() * matrix.columns.size();
  if (entry_count == 0) return absl::OkStatus();
  if (matrix.form == Matrix::Form::kPower && matrix.field->order() == kOrder16 &&
      entry_count >= kMinDftEntries) {
    return PullBackByDft(matrix, target, source, weights, throttle);
  }
  return EstimateProductCost(matrix, kHostCosts).uses_transform
             ? PullBackByAdditiveFft(matrix, target, source, weights, throttle)
             : PullBackByRows(matrix, target, source, weights, throttle);
}

absl::Status PullBackToInputs(const Plan& plan, size_t first_input, RowWeights& weights,
                              CancellationThrottle& throttle) {
  for (const Step& step : std::views::reverse(plan.steps)) {
    if (step.source + step.matrix.columns.size() > first_input) {
      RETURN_IF_ERROR(PullBack(step.matrix, step.target, step.source, weights, throttle));
    }
    for (size_t i = 0; i < weights.size(); ++i) {
      for (size_t row = 0; row < step.matrix.rows.size(); ++row) {
        const uint16_t weight = std::exchange(weights[i][step.target + row], 0);
        if (step.addend) weights[i][*step.addend + row] ^= weight;
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace parityd
