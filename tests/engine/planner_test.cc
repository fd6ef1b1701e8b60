#include "engine/planning/planner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "engine/devices/cpu/cpu_device.h"
#include "engine/devices/reference_device.h"
#include "engine/planning/choose_shards.h"
#include "engine/planning/error_locations.h"
#include "engine/planning/plan_cache.h"
#include "engine/planning/pull_back.h"
#include "engine/planning/reconstruction.h"
#include "engine/planning/shard_fold.h"
#include "tests/support/stripes.h"

namespace parityd::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The codes that accept the shape and need no matrix.
std::vector<CodeSpec> ListNamedCodes(uint32_t k, uint32_t m) {
  std::vector<CodeSpec> codes;
  for (const CodeFamily* family : GetAllCodes()) {
    if (CodeSpec code{family->name, k, m}; CheckCode(code).ok()) codes.push_back(std::move(code));
  }
  return codes;
}

Matrix MakeGenerator(const CodeSpec& code) { return CheckCode(code).value()->make_generator(code); }

// Whether the plan reproduces the stripe's shards and reports its inputs as consistent.
bool RestoresStripe(const ShardPlan& shard_plan, const Shards& stripe,
                    Device&& device = ReferenceDevice()) {
  const BoundPlan work(shard_plan, stripe);
  Tile tile = work.MakeFullTile();
  return device.Run({&tile, 1}).ok() && tile.consistent &&
         work.outputs == SelectShards(stripe, shard_plan.output_indexes);
}

// Uses scalar Gaussian elimination over all k columns, which shares no code with the solvers.
bool DeterminesShards(const CodeSpec& code, const Indexes& inputs, const Indexes& outputs) {
  const Matrix generator = MakeGenerator(code);
  const Field& field = *generator.field;
  std::vector<std::vector<uint16_t>> rows_by_pivot(code.k);
  const auto increases_rank = [&](uint32_t shard) {
    std::vector<uint16_t> row(code.k);
    for (uint32_t j = 0; j < code.k; ++j) {
      row[j] = shard < code.k ? shard == j : generator.At(shard - code.k, j);
    }
    for (uint32_t pivot = 0; pivot < code.k; ++pivot) {
      if (row[pivot] == 0) continue;
      std::vector<uint16_t>& other = rows_by_pivot[pivot];
      if (other.empty()) {
        other = row;
        return true;
      }
      const uint16_t factor = field.Divide(row[pivot], other[pivot]);
      for (uint32_t j = pivot; j < code.k; ++j) row[j] ^= field.Multiply(factor, other[j]);
    }
    return false;
  };
  std::ranges::for_each(inputs, increases_rank);
  return std::ranges::none_of(outputs, increases_rank);
}

Indexes GetSetBits(uint32_t mask) {
  Indexes bits;
  for (; mask != 0; mask &= mask - 1) bits.push_back(std::countr_zero(mask));
  return bits;
}

// Twelve data shards in three groups with one XOR each, and two global parity shards.
CodeSpec MakeLocallyRepairableCode() {
  CodeSpec code{"matrix8", 12, 5};
  const Matrix global = MakeGenerator({"isal-cauchy8", 12, 2});
  for (uint32_t i = 0; i < 5; ++i) {
    for (uint32_t j = 0; j < 12; ++j) {
      code.matrix.push_back(i < 2 ? global.At(i, j) : j / 4 == i - 2);
    }
  }
  return code;
}

TEST(PlannerTest, RecoversEveryErasurePatternOfSmallStripes) {
  for (uint32_t shards = 2; shards <= 12; ++shards) {
    for (uint32_t k = 1; k < shards; ++k) {
      for (const CodeSpec& code : ListNamedCodes(k, shards - k)) {
        const CodeFamily& family = *CheckCode(code).value();
        // Plans do not depend on the shard size, so one symbol suffices.
        const Shards stripe = MakeReferenceStripe(code, family.field().symbol_bytes(), k);
        for (uint32_t mask = 0; mask < 1U << shards; ++mask) {
          const Indexes lost = GetSetBits(mask);
          if (lost.size() > code.m) continue;
          const Indexes inputs = GetComplement(shards, lost);
          const auto result =
              MakeShardPlan({.code = code, .input_indexes = inputs, .output_indexes = lost}, {});
          if (!result.ok() && !family.is_mds && !DeterminesShards(code, inputs, lost)) continue;
          const ShardPlan& shard_plan = result.value();
          ASSERT_EQ(shard_plan.output_indexes, lost);
          ASSERT_EQ(shard_plan.plan.check_count, code.m - lost.size());
          ASSERT_TRUE(RestoresStripe(shard_plan, stripe))
              << code.name << " " << k << "+" << code.m << " " << mask;
        }
      }
    }
  }
}

TEST(PlannerTest, EveryPlanFormRecoversExactlyTheRecoverablePatterns) {
  std::mt19937_64 random(11);
  const CancellationCheck never_cancel = NeverCancel;
  CancellationThrottle throttle(never_cancel);
  int unrecoverable_count = 0;
  for (int round = 0; round < 1500; ++round) {
    const CodeSpec code = ChooseRandomCode(random, round % 10 == 0 ? 150 : 20);
    const bool allows_fewer_than_k = !code.matrix.empty() && code.k > 1;
    const Indexes lost = SampleIndexes(random, code.shard_count(),
                                       1 + random() % (code.m + (allows_fewer_than_k ? 1 : 0)));
    const Indexes outputs(lost.begin(),
                          lost.end() - static_cast<int>(random() % (lost.size() + 1)));
    const Indexes inputs = GetComplement(code.shard_count(), lost);
    const auto shard_plan =
        MakeShardPlan({.code = code, .input_indexes = inputs, .output_indexes = outputs}, {});
    SCOPED_TRACE(code.name + " in round " + std::to_string(round));
    ASSERT_EQ(shard_plan.ok(), DeterminesShards(code, inputs, outputs)) << shard_plan.status();
    if (!shard_plan.ok()) {
      EXPECT_TRUE(absl::IsFailedPrecondition(shard_plan.status()));
      ++unrecoverable_count;
      continue;
    }
    const Shards stripe =
        MakeReferenceStripe(code, ChooseRandomShardBytes(random, code, 16), round);
    const ErasurePattern pattern(code.k, inputs, outputs);
    EXPECT_TRUE(RestoresStripe(*shard_plan, stripe));
    const Matrix generator = MakeGenerator(code);
    const Solution solution = SolveErasures(generator, pattern, throttle).value();
    EXPECT_TRUE(RestoresStripe(PlanBySyndromes(generator, pattern, solution), stripe));
    if (generator.form == Matrix::Form::kCauchy) {
      EXPECT_TRUE(RestoresStripe(PlanByInterpolation(generator, pattern), stripe));
    }
  }
  EXPECT_GT(unrecoverable_count, 10);
}

TEST(PlannerTest, RecoversMaximumLossAtMaximumShardCounts) {
  std::mt19937_64 random(3);
  for (const CodeSpec& code : {CodeSpec{"leopard16", 32768, 32768},
                               {"leopard16", 61440, 4096},
                               {"rs-simd16", 4096, 61440},
                               {"jerasure-rs-van16", 65000, 536},
                               {"par2", 32768, 600},
                               {"par2", 3, 65535},
                               {"backblaze8", 128, 128},
                               {"liberasurecode-rs-vand16", 65500, 36},
                               {"jerasure-rs-van8", 128, 128},
                               {"leopard8", 128, 128},
                               {"polkadot16", 4096, 61440},
                               {"jam16", 3000, 61440}}) {
    const auto cpu = OpenCpuDevice({}).value();
    Shards stripe = MakeSeededShards(code.k, 64, 1);
    const ShardPlan encode = MakeShardPlan({.code = code,
                                            .input_indexes = MakeIndexRange(0, code.k),
                                            .output_indexes = MakeIndexRange(code.k, code.m)},
                                           cpu->costs())
                                 .value();
    const BoundPlan work(encode, stripe);
    Tile tile = work.MakeFullTile();
    ASSERT_TRUE(cpu->Run({&tile, 1}).ok());
    stripe.append_range(work.outputs);
    const Indexes lost = SampleIndexes(random, code.shard_count(), code.m);
    const auto shard_plan = MakeShardPlan({.code = code,
                                           .input_indexes = GetComplement(code.shard_count(), lost),
                                           .output_indexes = lost},
                                          cpu->costs());
    EXPECT_TRUE(RestoresStripe(shard_plan.value(), stripe, std::move(*cpu)))
        << code.name << " " << code.k;
  }
}

TEST(PlannerTest, PlansOneOutputAsOneMatrixRow) {
  for (const CodeSpec& code : ListNamedCodes(192, 56)) {
    const Indexes inputs = GetComplement(248, MakeIndexRange(100, 56));
    const Plan plan =
        MakeShardPlan({.code = code, .input_indexes = inputs, .output_indexes = {120}}, {})
            .value()
            .plan;
    ASSERT_EQ(plan.steps.size(), 1) << code.name;
    EXPECT_EQ(plan.steps[0].matrix.rows.size(), 1);
    EXPECT_EQ(plan.steps[0].matrix.columns.size(), 192);
  }
}

TEST(PlannerTest, CostsSelectMatrixOrTransform) {
  const PlanRequest request{.code = {"leopard16", 1000, 100},
                            .input_indexes = MakeIndexRange(100, 1000),
                            .output_indexes = MakeIndexRange(0, 100)};
  const Plan with_transforms = MakeShardPlan(request, {.butterfly = 1}).value().plan;
  ASSERT_EQ(with_transforms.steps.size(), 2);
  EXPECT_TRUE(with_transforms.steps[0].transform && with_transforms.steps[1].transform);
  const Plan without_transforms = MakeShardPlan(request, {.butterfly = 1000}).value().plan;
  ASSERT_EQ(without_transforms.steps.size(), 1);
  EXPECT_FALSE(without_transforms.steps[0].transform);
}

TEST(PlannerTest, Par2PivotsOverAllInputParity) {
  const CodeSpec code{"par2", 7, 12};
  PlanRequest request{
      .code = code, .input_indexes = {0, 5, 7, 11, 12, 15, 17}, .output_indexes = {1, 2, 3, 4, 6}};
  EXPECT_THAT(MakeShardPlan(request, {}).status().ToString(), HasSubstr("unrecoverable"));
  request.input_indexes.push_back(18);
  EXPECT_TRUE(RestoresStripe(MakeShardPlan(request, {}).value(), MakeReferenceStripe(code, 8, 1)));
  const Indexes chosen = ChooseShards(code, request.input_indexes, request.output_indexes).value();
  EXPECT_EQ(chosen.size(), 7);
  EXPECT_TRUE(DeterminesShards(code, chosen, request.output_indexes));
}

TEST(PlannerTest, IsalVandermondePivotsOverAllInputParity) {
  const CodeSpec code{"isal-vandermonde8", 6, 6};
  PlanRequest request{
      .code = code, .input_indexes = {1, 2, 4, 6, 7, 10}, .output_indexes = {0, 3, 5}};
  EXPECT_THAT(MakeShardPlan(request, {}).status().ToString(), HasSubstr("unrecoverable"));
  EXPECT_TRUE(absl::IsFailedPrecondition(ChooseShards(code, request.input_indexes, {0}).status()));
  request.input_indexes.push_back(11);
  EXPECT_TRUE(RestoresStripe(MakeShardPlan(request, {}).value(), MakeReferenceStripe(code, 8, 1)));
  EXPECT_THAT(ChooseShards(code, request.input_indexes, request.output_indexes).value(),
              ElementsAre(1, 2, 4, 6, 7, 11));
}

// Whether a square submatrix whose columns start with `columns` is singular. In a matrix of powers,
// shifting the rows or the columns only scales it, so it includes row 0 and column 0.
bool HasSingularSubmatrix(const Matrix& generator, const Indexes& columns = {0}) {
  const size_t m = generator.rows.size();
  for (uint32_t mask = 1; mask < 1U << m; mask += 2) {
    if (std::popcount(mask) != std::ssize(columns)) continue;
    const Matrix square = generator.Select(GetSetBits(mask), columns);
    const uint32_t size = columns.size();
    CodeSpec as_code{"matrix8", size, size};
    for (uint32_t i = 0; i < size * size; ++i)
      as_code.matrix.push_back(square.At(i / size, i % size));
    if (!DeterminesShards(as_code, MakeIndexRange(size, size), MakeIndexRange(0, size)))
      return true;
  }
  for (uint32_t next = columns.back() + 1; columns.size() < m && next < generator.columns.size();
       ++next) {
    Indexes extended = columns;
    extended.push_back(next);
    if (HasSingularSubmatrix(generator, extended)) return true;
  }
  return false;
}

// The generator is symmetric, and each contains the smaller ones, so these shapes decide all.
TEST(PlannerTest, IsalVandermondeIsMdsExactlyWithoutSingularSubmatrix) {
  for (const auto& [k, m] : {std::pair{253U, 3U}, {21, 4}, {22, 4}, {5, 5}, {6, 5}}) {
    const CodeSpec code{"isal-vandermonde8", k, m};
    const bool is_mds = !HasSingularSubmatrix(MakeGenerator(code));
    EXPECT_EQ(CheckCode(code).value()->is_mds, is_mds) << k << "+" << m;
    EXPECT_EQ(CheckCode({code.name, m, k}).value()->is_mds, is_mds) << m << "+" << k;
  }
}

TEST(PlannerTest, LocatesIsalVandermondeErrorsAtTheLargestMdsShapes) {
  std::mt19937_64 random(12);
  const CancellationCheck never_cancel = NeverCancel;
  CancellationThrottle throttle(never_cancel);
  for (const auto& [k, m] : {std::pair{253U, 3U}, {3, 253}, {21, 4}, {4, 21}, {5, 5}}) {
    const CodeSpec code{"isal-vandermonde8", k, m};
    const Matrix generator = MakeGenerator(code);
    for (int round = 0; round < 30; ++round) {
      const Shards stripe = MakeReferenceStripe(code, 1, round);
      const size_t spare_count = round % 2 == 0 ? m : 2 + random() % (m - 1);
      const Indexes inputs = SampleIndexes(random, k + m, k + spare_count);
      std::vector<uint16_t> symbols;
      for (const uint32_t index : inputs) symbols.push_back(stripe[index][0]);
      const size_t error_count = spare_count / 2;
      for (size_t i = 0; i < error_count; ++i) symbols[i] ^= 1 + random() % 255;
      EXPECT_THAT(FindErrorLocations(generator, inputs, symbols, error_count, throttle).value(),
                  ::testing::ElementsAreArray(inputs.data(), error_count))
          << k << "+" << m << " in round " << round;
      if (round > 2) continue;
      EXPECT_TRUE(absl::IsDataLoss(
          FindErrorLocations(generator, inputs, symbols, error_count - 1, throttle).status()));
    }
  }
}

TEST(PlannerTest, EliminationIsCancellable) {
  const PlanRequest request{
      .code = {"par2", 3, 9}, .input_indexes = {3, 6, 10}, .output_indexes = {0, 1, 2}};
  EXPECT_TRUE(absl::IsCancelled(
      MakeShardPlan(request, {}, [] { return absl::CancelledError(); }).status()));
}

TEST(PlannerTest, InvalidShardCountErrorsStateTheLimit) {
  for (const CodeSpec& code : {CodeSpec{"isal-cauchy8", 250, 125},
                               {"backblaze8", 255, 2},
                               {"leopard16", 65533, 3},
                               {"leopard16", 3, 32769},
                               {"rs-simd16", 4097, 61440},
                               {"par2", 32769, 1},
                               {"liberasurecode-rs-vand16", 65535, 2},
                               {"jerasure-rs-van8", 255, 2},
                               {"isal-vandermonde8", 255, 2},
                               {"leopard8", 200, 56},
                               {"polkadot16", 6, 3},
                               {"polkadot16", 32768, 32769},
                               {"jam16", 5, 4},
                               {"jam16", 3, 65533},
                               {"jerasure-rs-van16", 0xFFFFFFFF, 2}}) {
    EXPECT_THAT(CheckCode(code).status().ToString(), HasSubstr("<=")) << code.name;
  }
}

TEST(PlannerTest, Par2RecoversWithManyGapsAndWrappedExponents) {
  std::mt19937_64 random(4);
  for (const uint32_t exponent_range : {130, 400, 65535}) {
    CodeSpec code{"par2", 120, 100, SampleIndexes(random, exponent_range, 100)};
    for (uint32_t& exponent : code.exponents) exponent = (exponent + 65480) % 65535;
    const Indexes lost = SampleIndexes(random, code.k, 90);
    const PlanRequest request{.code = code,
                              .input_indexes = GetComplement(code.shard_count(), lost),
                              .output_indexes = lost};
    const auto plan = AddCheckEquations(request, MakeShardPlan(request, {}).value(), {});
    EXPECT_TRUE(RestoresStripe(plan.value(), MakeReferenceStripe(code, 8, 1))) << exponent_range;
  }
}

TEST(PlannerTest, SyndromePlansRecoverTheErrorsOfErasedShards) {
  using enum PlanRequest::Kind;
  std::mt19937_64 random(8);
  for (int round = 0; round < 400; ++round) {
    const CodeSpec code = ChooseRandomCode(random, round % 10 == 0 ? 150 : 20);
    if (!CheckCode(code).value()->is_mds || code.m < 2 || code.k < 2) continue;
    const CostModel costs = round % 3 == 0 ? CostModel{0, 0} : CostModel{};
    const auto make_plan = [&](const PlanRequest& request) {
      return AddCheckEquations(request, MakeShardPlan(request, costs).value(), costs).value();
    };
    const Shards stripe =
        MakeReferenceStripe(code, ChooseRandomShardBytes(random, code, 16), round);
    const size_t absent_count = random() % (std::min(code.k, code.m) - 1);
    Indexes inputs =
        GetComplement(code.shard_count(), SampleIndexes(random, code.shard_count(), absent_count));
    const VerifiablePlan syndrome_plan = make_plan({kSyndromes, code, inputs});
    Shards received = stripe;
    const uint32_t corrupt = inputs[random() % inputs.size()];
    const bool is_corrupt = round % 4 != 0;
    received[corrupt][0] ^= is_corrupt ? 0x5A : 0;
    const BoundPlan work(syndrome_plan, received);
    Tile tile = work.MakeFullTile();
    ASSERT_TRUE(ReferenceDevice().Run({&tile, 1}).ok());
    ASSERT_EQ(tile.consistent, !is_corrupt) << round;

    // The corrected stripe of syndromes: zero data, and the syndromes without the error.
    Shards expected(code.shard_count(), Shard(stripe[0].size()));
    for (size_t i = 0; i < work.outputs.size(); ++i) {
      expected[syndrome_plan.output_indexes[i]] = work.outputs[i];
    }
    expected[corrupt][0] ^= is_corrupt ? 0x5A : 0;
    std::erase(inputs, corrupt);
    EXPECT_TRUE(
        RestoresStripe(make_plan({kReconstructFromSyndromes, code, inputs, {corrupt}}), expected))
        << round;
  }
}

TEST(FoldShardsTest, AnErrorInEveryByteRarelyCancels) {
  const CancellationCheck never_cancel = NeverCancel;
  CancellationThrottle throttle(never_cancel);
  for (const size_t shard_bytes : {1024, 65536}) {
    const Shard error(shard_bytes, 0xFF);
    const uint8_t* const pointer = error.data();
    int zero_count = 0;
    for (uint64_t seed = 0; seed < 400; ++seed) {
      const auto symbols = FoldShards(Field::Gf256(), {&pointer, 1}, shard_bytes, seed, throttle);
      zero_count += symbols.value()[0] == 0 ? 1 : 0;
    }
    EXPECT_LT(zero_count, 80) << shard_bytes;
  }
}

TEST(PullBackTest, MatchesMatrixEntriesForEveryAlgorithm) {
  std::mt19937_64 random(6);
  const CancellationCheck never_cancel = NeverCancel;
  CancellationThrottle throttle(never_cancel);
  std::vector<CodeSpec> codes = {{"par2", 3000, 3000, SampleIndexes(random, 65535, 3000)},
                                 {"leopard16", 3000, 500},
                                 {"rs-simd16", 100, 2000}};
  while (codes.size() < 200) codes.push_back(ChooseRandomCode(random, 120));
  for (const CodeSpec& code : codes) {
    const size_t column_count = code.k > 1000 ? code.k : 1 + random() % code.k;
    const Matrix matrix = MakeGenerator(code).Select(SampleIndexes(random, code.m, code.m),
                                                     SampleIndexes(random, code.k, column_count));
    RowWeights weights(1 + random() % 4, column_count + code.m);
    for (size_t i = 0; i < weights.size(); ++i) {
      for (uint16_t& weight : weights[i]) weight = random() & matrix.field->order();
    }
    const RowWeights initial = weights;
    ASSERT_TRUE(PullBack(matrix, column_count, 0, weights, throttle).ok());
    for (size_t column = 0; column < column_count; column += 1 + column_count / 50) {
      const size_t i = column % weights.size();
      uint16_t expected = initial[i][column];
      for (size_t row = 0; row < code.m; ++row) {
        expected ^= matrix.field->Multiply(initial[i][column_count + row], matrix.At(row, column));
      }
      ASSERT_EQ(weights[i][column], expected) << code.name << " " << code.k << "+" << code.m;
    }
  }
}

TEST(PlanCacheTest, StaysWithinByteLimitAndKeepsRecentlyUsedPlan) {
  constexpr size_t kLimit = 1 << 20;
  PlanCache cache(kLimit, {});
  const CodeSpec code{"leopard16", 200, 100};
  const PlanRequest frequent{.code = code,
                             .input_indexes = MakeIndexRange(0, 200),
                             .output_indexes = MakeIndexRange(200, 100)};
  const auto first = cache.Get(frequent, NeverCancel).value();
  std::mt19937_64 random(1);
  for (int i = 0; i < 100'000; ++i) {
    const Indexes lost = SampleIndexes(random, 200, 4);
    ASSERT_EQ(
        cache
            .Get({.code = code, .input_indexes = GetComplement(204, lost), .output_indexes = lost},
                 NeverCancel)
            .value()
            ->output_indexes,
        lost);
    ASSERT_LE(cache.stats().bytes, kLimit);
    ASSERT_EQ(cache.Find(frequent), first);
  }
  EXPECT_GT(cache.stats().bytes, kLimit / 2);
}

TEST(PlanCacheTest, StaysWithinByteLimitForThousandsOfShapes) {
  constexpr size_t kLimit = 1 << 20;
  PlanCache cache(kLimit, {});
  for (uint32_t k = 1; k <= 100; ++k) {
    for (uint32_t m = 1; m <= 30; ++m) {
      const PlanRequest encode{.code = {"rs-simd16", k, m},
                               .input_indexes = MakeIndexRange(0, k),
                               .output_indexes = MakeIndexRange(k, m)};
      ASSERT_EQ(cache.Get(encode, NeverCancel).value()->output_indexes, encode.output_indexes);
      ASSERT_LE(cache.stats().bytes, kLimit);
    }
  }
  EXPECT_GT(cache.stats().bytes, kLimit / 2);
}

TEST(PlanCacheTest, AddsHostPlanOnlyWhereCostModelsDiffer) {
  PlanCache cache(1 << 20, {.butterfly = 1000}, CostModel{.butterfly = 1});
  PlanRequest request{.code = {"leopard16", 200, 50},
                      .input_indexes = MakeIndexRange(40, 210),
                      .output_indexes = MakeIndexRange(0, 40)};
  const auto plan = cache.Get(request, NeverCancel).value();
  ASSERT_NE(plan->host_plan, nullptr);
  EXPECT_FALSE(plan->plan.steps[0].transform);
  EXPECT_TRUE(plan->host_plan->plan.steps[0].transform);
  EXPECT_LT(plan->host_plan->cost, plan->cost);
  EXPECT_EQ(plan->host_plan->equations.results.input_count, 250);
  EXPECT_TRUE(RestoresStripe(*plan->host_plan, MakeReferenceStripe(request.code, 64, 1)));
  request.code.name = "isal-cauchy8";
  EXPECT_EQ(cache.Get(request, NeverCancel).value()->host_plan, nullptr);
}

TEST(ChooseShardsTest, ChoosesOnlyTheLocalGroup) {
  const CodeSpec code = MakeLocallyRepairableCode();
  const Indexes chosen = ChooseShards(code, GetComplement(17, {5, 9}), {5}).value();
  EXPECT_THAT(chosen, ElementsAre(4, 6, 7, 15));
  EXPECT_TRUE(RestoresStripe(
      MakeShardPlan({.code = code, .input_indexes = chosen, .output_indexes = {5}}, {}).value(),
      MakeReferenceStripe(code, 9, 1)));
  EXPECT_TRUE(absl::IsFailedPrecondition(
      ChooseShards(code, GetComplement(17, {4, 5, 6, 7}), {5}).status()));
}

TEST(ChooseShardsTest, ChosenShardsDetermineTheRequestedShards) {
  std::mt19937_64 random(5);
  for (int round = 0; round < 500; ++round) {
    const CodeSpec code =
        round % 4 == 0 ? MakeLocallyRepairableCode() : ChooseRandomCode(random, 16);
    const Indexes available = SampleIndexes(random, code.shard_count(), code.k + random() % code.m);
    const Indexes outputs = SampleIndexes(random, code.shard_count(), 1 + random() % 2);
    const auto chosen = ChooseShards(code, available, outputs);
    ASSERT_EQ(chosen.ok(), DeterminesShards(code, available, outputs)) << round;
    if (!chosen.ok()) continue;
    EXPECT_THAT(*chosen, ::testing::IsSubsetOf(available));
    EXPECT_LE(chosen->size(), code.k + (CheckCode(code).value()->is_mds ? 0 : outputs.size()));
    EXPECT_TRUE(DeterminesShards(code, *chosen, outputs)) << round;
  }
}

}  // namespace
}  // namespace parityd::testing
