#include "engine/field/row_arithmetic.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "engine/field/row_kernel.h"

namespace parityd {
namespace {

constexpr size_t kSimdBlockElements = simd::kSimdBlockBytes / sizeof(uint16_t);
// Fewer elements are faster with the field's tables than padded to a SIMD block.
constexpr size_t kMinPaddedElements = 16;

void MultiplyAddScalar(const Field& field, uint16_t factor, std::span<const uint16_t> source,
                       std::span<uint16_t> target) {
  for (size_t i = 0; i < source.size(); ++i) target[i] ^= field.Multiply(factor, source[i]);
}

void MultiplyAddBlocks(const simd::RowKernel& kernel, const Field& field, uint16_t factor,
                       std::span<const uint16_t> source, std::span<uint16_t> target) {
  const simd::Tower& tower = simd::Tower::Get(field);
  kernel.MultiplyAdd(tower, tower.ToFactor(factor), reinterpret_cast<const uint8_t*>(source.data()),
                     reinterpret_cast<uint8_t*>(target.data()), source.size_bytes());
}

bool TestMultiplyAdd(const simd::RowKernel& kernel, const Field& field) {
  std::array<uint16_t, 4 * kSimdBlockElements> source{};
  for (size_t i = 0; i < source.size(); ++i) source[i] = field.Exp(i * 251 % field.order());
  auto actual = source;
  auto expected = source;
  for (size_t i = 0; i < source.size(); i += 17) {
    MultiplyAddBlocks(kernel, field, source[i], source, actual);
    MultiplyAddScalar(field, source[i], source, expected);
  }
  return actual == expected;
}

bool TestMultiplyShards(const simd::RowKernel& kernel, const Field& field, size_t row_count) {
  constexpr size_t kRows = simd::RowProduct::kMaxRows;
  constexpr size_t kColumns = 3;
  const simd::Tower& tower = simd::Tower::Get(field);
  std::minstd_rand random(row_count);
  // The sources, then the targets.
  std::array<std::array<uint8_t, 3 * simd::kSimdBlockBytes>, kColumns + kRows> actual{};
  std::array<uint8_t*, kColumns + kRows> rows{};
  for (size_t i = 0; i < rows.size(); ++i) {
    std::ranges::generate(actual[i], std::ref(random));
    rows[i] = actual[i].data();
  }
  auto expected = actual;
  std::array<simd::Tower::Factor, kColumns * kRows> factors{};
  for (size_t i = 0; i < factors.size(); ++i) {
    const uint16_t element = random() & field.order();
    factors[i] = tower.ToFactor(element);
    if (i % kRows >= row_count) continue;
    auto& target = expected[kColumns + i % kRows];
    for (size_t symbol = 0; symbol < target.size() / field.symbol_bytes(); ++symbol) {
      const uint16_t product = field.Multiply(element, field.ReadSymbol(actual[i / kRows], symbol));
      field.WriteSymbol(target, symbol, field.ReadSymbol(target, symbol) ^ product);
    }
  }
  const auto targets = std::span(rows).subspan(kColumns, row_count);
  kernel.MultiplyShards(tower, {.factors = factors.data(),
                                .sources = std::span(rows).first(kColumns),
                                .addends = targets,
                                .targets = targets,
                                .bytes = actual[0].size()});
  return actual == expected;
}

const simd::RowKernel& SelectTestedKernel() {
  for (const simd::NamedKernel& candidate : simd::ListSupportedKernels()) {
    bool passed = true;
    for (const Field* field : Field::All()) {
      passed &= TestMultiplyAdd(*candidate.kernel, *field);
      for (size_t row_count = 1; row_count <= simd::RowProduct::kMaxRows; ++row_count) {
        passed &= TestMultiplyShards(*candidate.kernel, *field, row_count);
      }
    }
    if (passed) return *candidate.kernel;
  }
  std::fputs("every CPU kernel failed its known-answer test\n", stderr);
  std::abort();
}

}  // namespace

const simd::RowKernel& GetTestedKernel() {
  static const simd::RowKernel& kernel = SelectTestedKernel();
  return kernel;
}

void MultiplyAddRow(const Field& field, uint16_t factor, std::span<const uint16_t> source,
                    std::span<uint16_t> target) {
  if (factor == 0) return;
  const size_t simd_count = source.size() / kSimdBlockElements * kSimdBlockElements;
  if (simd_count != 0) {
    MultiplyAddBlocks(GetTestedKernel(), field, factor, source.first(simd_count), target);
  }
  source = source.subspan(simd_count);
  target = target.subspan(simd_count);
  if (source.size() < kMinPaddedElements) return MultiplyAddScalar(field, factor, source, target);
  std::array<uint16_t, kSimdBlockElements> padded_source{};
  std::array<uint16_t, kSimdBlockElements> padded_target{};
  std::ranges::copy(source, padded_source.begin());
  std::ranges::copy(target, padded_target.begin());
  MultiplyAddBlocks(GetTestedKernel(), field, factor, padded_source, padded_target);
  std::copy_n(padded_target.begin(), target.size(), target.begin());
}

}  // namespace parityd
