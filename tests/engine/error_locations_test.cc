#include "engine/planning/error_locations.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "engine/planning/shard_fold.h"
#include "engine/planning/vandermonde.h"
#include "tests/support/stripes.h"

namespace parityd::testing {
namespace {

using Symbols = std::vector<uint16_t>;

class ErrorLocationsTest : public ::testing::Test {
 protected:
  CodeSpec MakeRandomMdsCode(uint32_t max_count) {
    for (;;) {
      CodeSpec code = ChooseRandomCode(random_, max_count);
      if (CheckCode(code).value()->is_mds && code.m >= 2) return code;
    }
  }

  uint16_t GetNonZeroElement(const Field& field) { return 1 + random_() % field.order(); }

  std::mt19937_64 random_{9};
  const CancellationCheck never_cancel_ = NeverCancel;
  CancellationThrottle throttle_{never_cancel_};
};

Matrix MakeGenerator(const CodeSpec& code) { return CheckCode(code).value()->make_generator(code); }

TEST_F(ErrorLocationsTest, VandermondeProductsMatchTheirDefinitions) {
  for (int round = 0; round < 120; ++round) {
    const Field& field = *Field::All()[round % Field::kCount];
    const size_t range = round % 2 == 0 ? field.order() + 1 : 1 + random_() % 256;
    const Symbols points(std::from_range,
                         SampleIndexes(random_, range, std::min<size_t>(range, 40)));
    Symbols coefficients(1 + random_() % std::min(field.order(), round < 12 ? 20000U : 70U));
    Symbols weights(points.size());
    for (uint16_t& value : coefficients) value = random_() & field.order();
    for (uint16_t& value : weights) value = random_() & field.order();

    Symbols expected_values(points.size());
    Symbols expected_sums(coefficients.size());
    for (size_t i = 0; i < points.size(); ++i) {
      uint16_t power = 1;
      for (size_t degree = 0; degree < coefficients.size(); ++degree) {
        expected_values[i] ^= field.Multiply(coefficients[degree], power);
        expected_sums[degree] ^= field.Multiply(weights[i], power);
        power = field.Multiply(power, points[i]);
      }
    }
    ASSERT_EQ(EvaluatePolynomial(field, coefficients, points, throttle_).value(), expected_values);
    ASSERT_EQ(ComputePowerSums(field, weights, points, coefficients.size(), throttle_).value(),
              expected_sums);
  }
}

// The code is linear, so errors in the zero codeword are as general as errors in any other.
TEST_F(ErrorLocationsTest, LocatesExactlyTheErrorsUpToTheLimit) {
  std::vector<CodeSpec> codes = {
      {"leopard16", 20000, 4096}, {"rs-simd16", 1000, 9000}, {"jerasure-rs-van16", 6000, 3000}};
  const size_t large_count = codes.size();
  while (codes.size() < 1000) codes.push_back(MakeRandomMdsCode(codes.size() % 10 == 0 ? 400 : 30));
  for (size_t round = 0; round < codes.size(); ++round) {
    const CodeSpec& code = codes[round];
    const Matrix generator = MakeGenerator(code);
    const bool is_large = round < large_count;
    const size_t spare_count = is_large ? code.m - 7 : 2 + random_() % (code.m - 1);
    const size_t max_count = is_large ? spare_count / 2 : random_() % (spare_count / 2 + 1);
    // The distance of the code guarantees that this many errors are detected.
    const size_t error_count = is_large         ? max_count
                               : round % 4 == 0 ? random_() % (spare_count - max_count + 1)
                                                : random_() % (max_count + 1);
    const Indexes indexes = SampleIndexes(random_, code.shard_count(), code.k + spare_count);
    Symbols symbols(indexes.size());
    for (size_t i = 0; i < error_count; ++i) symbols[i] = GetNonZeroElement(*generator.field);

    const auto locations = FindErrorLocations(generator, indexes, symbols, max_count, throttle_);
    if (error_count > max_count) {
      ASSERT_TRUE(absl::IsDataLoss(locations.status())) << code.name << " in round " << round;
    } else {
      ASSERT_EQ(locations.value(), Indexes(std::from_range, std::span(indexes).first(error_count)))
          << code.name << " in round " << round;
    }
  }
}

TEST_F(ErrorLocationsTest, FoldLocatesOnlyCorruptShardsAndAlmostAlwaysAll) {
  int complete_count = 0;
  for (int round = 0; round < 400; ++round) {
    const CodeSpec code = MakeRandomMdsCode(60);
    const Matrix generator = MakeGenerator(code);
    Shards stripe = MakeReferenceStripe(code, ChooseRandomShardBytes(random_, code, 1500), round);
    const Indexes inputs =
        SampleIndexes(random_, code.shard_count(), code.k + 2 + random_() % (code.m - 1));
    const size_t max_count = (inputs.size() - code.k) / 2;
    const auto corrupt = std::span(inputs).first(1 + random_() % max_count);
    for (const uint32_t index : corrupt) {
      stripe[index][random_() % stripe[0].size()] ^= 1 + random_() % 255;
    }
    std::vector<const uint8_t*> shards(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) shards[i] = stripe[inputs[i]].data();
    const Symbols symbols =
        FoldShards(*generator.field, shards, stripe[0].size(), random_(), throttle_).value();
    const auto locations = FindErrorLocations(generator, inputs, symbols, max_count, throttle_);
    ASSERT_TRUE(locations.ok()) << code.name << " in round " << round;
    EXPECT_THAT(*locations, ::testing::IsSubsetOf(corrupt.begin(), corrupt.end()));
    complete_count += locations->size() == corrupt.size() ? 1 : 0;
  }
  EXPECT_GT(complete_count, 390);
}

TEST_F(ErrorLocationsTest, EqualErrorsInTwoBlocksRarelyCancel) {
  for (const size_t distance : {64, 512, 4096}) {
    Shard shard(8192);
    shard[3] = shard[3 + distance] = 1;
    const uint8_t* const pointer = shard.data();
    int zero_count = 0;
    for (int round = 0; round < 400; ++round) {
      const auto symbols = FoldShards(Field::Cantor(), {&pointer, 1}, 8192, random_(), throttle_);
      zero_count += symbols.value()[0] == 0 ? 1 : 0;
    }
    EXPECT_LT(zero_count, 80) << distance;
  }
}

}  // namespace
}  // namespace parityd::testing
