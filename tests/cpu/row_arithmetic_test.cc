#include "engine/field/row_arithmetic.h"

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

#include "engine/field/row_kernel.h"

namespace parityd {
namespace {

std::vector<uint16_t> MakeRandomElements(const Field& field, size_t count, std::mt19937& random) {
  std::vector<uint16_t> elements(count);
  for (uint16_t& element : elements) element = random() & field.order();
  return elements;
}

TEST(MultiplyAddRow, MatchesScalarArithmeticAtEveryLengthAndStaysInBounds) {
  std::mt19937 random(1);
  for (const Field* field : Field::All()) {
    for (size_t count = 0; count < 300; ++count) {
      const uint16_t factor = count % 7 < 2 ? count % 7 : random() & field->order();
      const std::vector<uint16_t> source = MakeRandomElements(*field, count, random);
      std::vector<uint16_t> target = MakeRandomElements(*field, count + 2, random);
      std::vector<uint16_t> expected = target;
      for (size_t i = 0; i < count; ++i) expected[i + 1] ^= field->Multiply(factor, source[i]);
      MultiplyAddRow(*field, factor, source, std::span(target).subspan(1, count));
      ASSERT_EQ(target, expected) << "field " << field->id() << ", " << count << " elements";
    }
  }
}

TEST(GetTestedKernel, SelectsTheFastestKernel) {
  EXPECT_EQ(&GetTestedKernel(), simd::ListSupportedKernels().front().kernel);
}

// Products are linear, so one element for each bit verifies the tower's tables for a factor.
TEST(MultiplyAddRow, EveryKernelMultipliesByEveryFactor) {
  constexpr size_t kCount = simd::kSimdBlockBytes / 2;
  for (const simd::NamedKernel& candidate : simd::ListSupportedKernels()) {
    for (const Field* field : Field::All()) {
      const simd::Tower& tower = simd::Tower::Get(*field);
      std::array<uint16_t, kCount> source{};
      for (size_t i = 0; i < kCount; ++i) source[i] = 1 << i % (8 * field->symbol_bytes());
      for (uint32_t factor = 0; factor <= field->order(); ++factor) {
        std::array<uint16_t, kCount> actual{};
        candidate.kernel->MultiplyAdd(
            tower, tower.ToFactor(factor), reinterpret_cast<const uint8_t*>(source.data()),
            reinterpret_cast<uint8_t*>(actual.data()), simd::kSimdBlockBytes);
        std::array<uint16_t, kCount> expected{};
        for (size_t i = 0; i < kCount; ++i) expected[i] = field->Multiply(factor, source[i]);
        ASSERT_EQ(actual, expected)
            << candidate.name << ", field " << field->id() << ", " << factor;
      }
    }
  }
}

}  // namespace
}  // namespace parityd
