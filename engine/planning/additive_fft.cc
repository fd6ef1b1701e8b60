#include "engine/planning/additive_fft.h"

#include <bit>

#include "engine/field/row_arithmetic.h"

namespace parityd {
namespace {

template <bool kToValues>
void ApplyButterflyLevel(const Field& field, uint32_t first_point, size_t width, int level,
                         std::span<uint16_t> slots) {
  constexpr size_t kMinVectorElements = 16;
  const size_t half = width << level;
  uint32_t factor = first_point >> level;
  for (size_t start = 0; start < slots.size(); start += 2 * half, factor += 2) {
    uint16_t* __restrict low = &slots[start];
    uint16_t* __restrict high = &slots[start + half];
    if (half >= kMinVectorElements || factor == 0) {
      if (kToValues) MultiplyAddRow(field, factor, {high, half}, {low, half});
      for (size_t i = 0; i < half; ++i) high[i] ^= low[i];
      if (!kToValues) MultiplyAddRow(field, factor, {high, half}, {low, half});
      continue;
    }
    const uint32_t log_factor = field.Log(factor);
    for (size_t i = 0; i < half; ++i) {
      const uint16_t operand = kToValues ? high[i] : high[i] ^ low[i];
      if (operand != 0) low[i] ^= field.Exp(log_factor + field.Log(operand));
      high[i] = kToValues ? operand ^ low[i] : operand;
    }
  }
}

}  // namespace

void TransformToCoefficients(const Field& field, uint32_t first_point, size_t width,
                             std::span<uint16_t> slots) {
  const int level_count = std::countr_zero(slots.size() / width);
  for (int level = 0; level < level_count; ++level) {
    ApplyButterflyLevel<false>(field, first_point, width, level, slots);
  }
}

void TransformToValues(const Field& field, uint32_t first_point, size_t width,
                       std::span<uint16_t> slots) {
  for (int level = std::countr_zero(slots.size() / width) - 1; level >= 0; --level) {
    ApplyButterflyLevel<true>(field, first_point, width, level, slots);
  }
}

}  // namespace parityd
