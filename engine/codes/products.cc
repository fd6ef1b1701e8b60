#include "engine/codes/products.h"

#include <algorithm>
#include <bit>

namespace parityd {
namespace {

constexpr uint32_t kModulus = 65535;

// Modulo 65535 a carry wraps around to the lowest bit, and ~b is -b.
uint16_t AddLogs(uint16_t a, uint16_t b) {
  const uint16_t sum = a + b;
  return sum + (sum < a ? 1 : 0);
}

// The Walsh-Hadamard transform modulo 65535. Every level reads adjacent pairs and writes the two
// halves, so the loop has no short strides and vectorizes.
void ApplyWalshTransform(std::vector<uint16_t>& values) {
  const size_t half = values.size() / 2;
  std::vector<uint16_t> next(values.size());
  for (size_t span = 1; span <= half; span *= 2) {
    const uint16_t* __restrict source = values.data();
    uint16_t* __restrict target = next.data();
    for (size_t i = 0; i < half; ++i) {
      target[i] = AddLogs(source[2 * i], source[2 * i + 1]);
      target[half + i] = AddLogs(source[2 * i], ~source[2 * i + 1]);
    }
    values.swap(next);
  }
}

// The logarithms of the ratios at all points below `size`, as one XOR convolution.
std::vector<uint16_t> ComputeAllLogRatios(const Field& field, std::span<const uint16_t> zeros,
                                          std::span<const uint16_t> poles, uint32_t size) {
  std::vector<uint16_t> counts(size);
  for (const uint16_t point : zeros) counts[point] = AddLogs(counts[point], 1);
  for (const uint16_t point : poles) counts[point] = AddLogs(counts[point], kModulus - 1);
  std::vector<uint16_t> logs(size);
  // Rotating right divides by `size` modulo 65535, which normalizes the inverse transform.
  const int log2_size = std::countr_zero(size);
  for (uint32_t i = 0; i < size; ++i) logs[i] = std::rotr<uint16_t>(field.Log(i), log2_size);
  ApplyWalshTransform(counts);
  ApplyWalshTransform(logs);
  for (uint32_t i = 0; i < size; ++i) logs[i] = uint32_t{logs[i]} * counts[i] % kModulus;
  ApplyWalshTransform(logs);
  return logs;
}

}  // namespace

std::vector<uint16_t> GetPoints(std::span<const ScaledPoint> scaled_points) {
  std::vector<uint16_t> points(scaled_points.size());
  std::ranges::transform(scaled_points, points.begin(), &ScaledPoint::point);
  return points;
}

std::vector<uint16_t> ComputeProductRatios(const Field& field, std::span<const uint16_t> zeros,
                                           std::span<const uint16_t> poles,
                                           std::span<const uint16_t> points) {
  uint32_t used_bits = 1;
  for (const auto list : {zeros, poles, points}) {
    for (const uint16_t point : list) used_bits |= point;
  }
  const uint32_t size = std::bit_ceil(used_bits + 1);
  constexpr size_t kLookupsPerWalshPoint = 10;
  std::vector<uint16_t> ratios(points.size());
  if (field.order() == kModulus &&
      points.size() * (zeros.size() + poles.size()) > size * kLookupsPerWalshPoint) {
    const std::vector<uint16_t> logs = ComputeAllLogRatios(field, zeros, poles, size);
    for (size_t i = 0; i < points.size(); ++i) ratios[i] = field.Exp(logs[points[i]]);
    return ratios;
  }
  for (size_t i = 0; i < points.size(); ++i) {
    uint64_t log = 0;
    for (const uint16_t point : zeros) log += field.Log(points[i] ^ point);
    for (const uint16_t point : poles) log += field.order() - field.Log(points[i] ^ point);
    ratios[i] = field.Exp(log % field.order());
  }
  return ratios;
}

}  // namespace parityd
