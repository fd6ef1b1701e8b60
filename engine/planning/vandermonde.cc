// In a Cantor basis both products are additive FFTs with a change of basis, in O(n log n) field
// multiplications for points below n. Over the other fields they are products with a power matrix.
//
// The FFT's basis polynomial j is the product of the subspace polynomials s_l for the bits l of j.
// In a Cantor basis, s_l(z) is the sum of z^(2^i) over every i whose bits are a subset of l's.
#include "engine/planning/vandermonde.h"

#include <algorithm>
#include <bit>

#include "common/arithmetic.h"
#include "common/status_macros.h"
#include "engine/planning/additive_fft.h"
#include "engine/planning/pull_back.h"

namespace parityd {
namespace {

// The degrees of the terms of s_level, without the leading one.
std::vector<size_t> GetLowerSubspaceDegrees(size_t level) {
  std::vector<size_t> degrees;
  for (size_t i = 0; i < level; ++i) {
    if ((i & level) == i) degrees.push_back(size_t{1} << i);
  }
  return degrees;
}

// From the monomial basis to the FFT's: divides each block by s_level, for descending levels.
void ConvertToFftBasis(std::span<uint16_t> coefficients) {
  for (size_t level = std::countr_zero(coefficients.size()); level-- > 0;) {
    const size_t half = size_t{1} << level;
    const std::vector<size_t> degrees = GetLowerSubspaceDegrees(level);
    for (size_t block = 0; block < coefficients.size(); block += 2 * half) {
      for (size_t i = block + half; i-- > block;) {
        for (const size_t degree : degrees) coefficients[i + degree] ^= coefficients[i + half];
      }
    }
  }
}

// The transpose of that conversion for the basis of products of (s_l + 1). It converts the weighted
// sums of those polynomials to the weighted sums of powers.
void ConvertToPowerSums(std::span<uint16_t> sums) {
  for (size_t level = 0; size_t{1} << level < sums.size(); ++level) {
    const size_t half = size_t{1} << level;
    std::vector<size_t> degrees = GetLowerSubspaceDegrees(level);
    degrees.push_back(0);
    for (size_t block = 0; block < sums.size(); block += 2 * half) {
      for (size_t i = block; i < block + half; ++i) {
        for (const size_t degree : degrees) sums[i + half] ^= sums[i + degree];
      }
    }
  }
}

// Whole groups of slots, one slot for each field element up to the largest point.
std::vector<uint16_t> MakePointSlots(std::span<const uint16_t> points, size_t group_size) {
  return std::vector<uint16_t>(RoundUp(std::ranges::max(points) + 1, group_size));
}

// Multiplies `values` by the power matrix with these rows and columns.
absl::StatusOr<std::vector<uint16_t>> MultiplyByPowers(const Field& field,
                                                       std::span<const uint16_t> values,
                                                       std::vector<ScaledPoint> rows,
                                                       std::vector<ScaledPoint> columns,
                                                       CancellationThrottle& throttle) {
  const Matrix matrix{&field, Matrix::Form::kPower, std::move(rows), std::move(columns)};
  RowWeights weights(1, values.size() + matrix.columns.size());
  std::ranges::copy(values, weights[0].begin());
  RETURN_IF_ERROR(PullBack(matrix, 0, values.size(), weights, throttle));
  return std::vector<uint16_t>(std::from_range, weights[0].subspan(values.size()));
}

// The point 0 has no logarithm, so the callers correct its terms.
std::vector<ScaledPoint> GetLogarithms(const Field& field, std::span<const uint16_t> points) {
  std::vector<ScaledPoint> logs(points.size());
  for (size_t i = 0; i < points.size(); ++i) logs[i].point = field.Log(points[i]);
  return logs;
}

}  // namespace

absl::StatusOr<std::vector<uint16_t>> EvaluatePolynomial(const Field& field,
                                                         std::span<const uint16_t> coefficients,
                                                         std::span<const uint16_t> points,
                                                         CancellationThrottle& throttle) {
  if (!field.has_cantor_basis()) {
    ASSIGN_OR_RETURN(
        std::vector<uint16_t> values,
        MultiplyByPowers(field, coefficients, MakeConsecutivePoints(0, coefficients.size()),
                         GetLogarithms(field, points), throttle));
    const size_t zero = std::ranges::find(points, 0) - points.begin();
    if (zero < points.size()) values[zero] = coefficients[0];
    return values;
  }
  std::vector<uint16_t> converted(std::from_range, coefficients);
  converted.resize(std::bit_ceil(converted.size()));
  ConvertToFftBasis(converted);
  std::vector<uint16_t> slots = MakePointSlots(points, converted.size());
  for (size_t first = 0; first < slots.size(); first += converted.size()) {
    RETURN_IF_ERROR(throttle.Poll(converted.size()));
    const auto group = std::span(slots).subspan(first, converted.size());
    std::ranges::copy(converted, group.begin());
    TransformToValues(field, first, 1, group);
  }
  std::vector<uint16_t> values(points.size());
  for (size_t i = 0; i < points.size(); ++i) values[i] = slots[points[i]];
  return values;
}

absl::StatusOr<std::vector<uint16_t>> ComputePowerSums(const Field& field,
                                                       std::span<const uint16_t> weights,
                                                       std::span<const uint16_t> points,
                                                       size_t count,
                                                       CancellationThrottle& throttle) {
  if (!field.has_cantor_basis()) {
    ASSIGN_OR_RETURN(std::vector<uint16_t> sums,
                     MultiplyByPowers(field, weights, GetLogarithms(field, points),
                                      MakeConsecutivePoints(0, count), throttle));
    const size_t zero = std::ranges::find(points, 0) - points.begin();
    for (size_t i = 1; zero < points.size() && i < count; ++i) sums[i] ^= weights[zero];
    return sums;
  }
  // Coefficient j of a group is the weighted sum of the product of (s_l + 1) over j's clear bits.
  std::vector<uint16_t> sums(std::bit_ceil(count));
  std::vector<uint16_t> slots = MakePointSlots(points, sums.size());
  for (size_t i = 0; i < points.size(); ++i) slots[points[i]] = weights[i];
  for (size_t first = 0; first < slots.size(); first += sums.size()) {
    RETURN_IF_ERROR(throttle.Poll(sums.size()));
    const auto group = std::span(slots).subspan(first, sums.size());
    TransformToCoefficients(field, first, 1, group);
    for (size_t j = 0; j < sums.size(); ++j) sums[j] ^= group[j];
  }
  std::ranges::reverse(sums);
  ConvertToPowerSums(sums);
  sums.resize(count);
  return sums;
}

}  // namespace parityd
