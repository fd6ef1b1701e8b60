// The result check in host memory, by itself and fused into the CPU device, and cancellation.
#include "engine/devices/host_check.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "common/crc32c.h"
#include "engine/devices/cpu/cpu_device.h"
#include "engine/devices/reference_device.h"
#include "engine/planning/check_equations.h"
#include "engine/planning/transform.h"
#include "tests/cpu/plans.h"
#include "tests/cpu/strided_shards.h"

namespace parityd {
namespace {

// Supplies one check for every tile.
struct CheckingGuard final : OutputWriteGuard {
  CheckingGuard(const CheckEquations& equations, const Tile& tile)
      : crcs(tile.stripes.count == 1 ? tile.shard_count() : 0, 1),
        check{&equations.results, &equations.spares, crcs} {}

  HostCheck* GetHostCheck(const Tile& /*tile*/) override { return &check; }

  std::vector<uint32_t> crcs;
  HostCheck check;
};

VerifiablePlan PlanReconstruction(const CodeSpec& code, Indexes inputs, Indexes outputs) {
  const PlanRequest request{
      .code = code, .input_indexes = std::move(inputs), .output_indexes = std::move(outputs)};
  const CostModel costs = GetDefaultCpuDevice().costs();
  return AddCheckEquations(request, MakeShardPlan(request, costs).value(), costs).value();
}

struct CheckCase {
  CodeSpec code;
  size_t shard_bytes = 0;
  size_t stripe_count = 1;
};

// Loses m / 2 data shards and the last parity shard, so the other inputs include spares.
class HostCheckTest : public testing::TestWithParam<CheckCase> {
 protected:
  void SetUp() override {
    const uint32_t k = code_.k;
    const VerifiablePlan encoding =
        PlanReconstruction(code_, MakeIndexRange(0, k), MakeIndexRange(k, code_.m));
    StridedShards stripes(encoding.plan, shard_bytes_, stripe_count_, 2);
    ASSERT_TRUE(GetDefaultCpuDevice().Run({&stripes.tile, 1}).ok());
    for (size_t stripe = 0; stripe < stripe_count_; ++stripe) {
      for (size_t i = 0; i < plan_.input_indexes.size(); ++i) {
        std::copy_n(stripes.GetShard(plan_.input_indexes[i], stripe), shard_bytes_,
                    shards_.GetShard(i, stripe));
      }
    }
  }

  static VerifiablePlan MakeTestPlan(const CodeSpec& code) {
    Indexes outputs = MakeIndexRange(0, code.m / 2);
    outputs.push_back(code.shard_count() - 1);
    return PlanReconstruction(code, MakeIndexRange(code.m / 2, code.shard_count() - 1 - code.m / 2),
                              outputs);
  }

  // Returns {results_satisfied, spares_satisfied}, and expects correct CRCs.
  std::array<bool, 2> RunCheck(bool fused) {
    Tile& tile = shards_.tile;
    CheckingGuard guard(plan_.equations, tile);
    if (fused) {
      EXPECT_TRUE(GetDefaultCpuDevice().RunBatch({&tile, 1}, guard).ok());
      EXPECT_EQ(tile.consistent, guard.check.spares_satisfied);
    } else {
      RunHostCheck(tile, guard.check);
    }
    EXPECT_TRUE(guard.check.finished);
    for (size_t i = 0; i < guard.crcs.size(); ++i) {
      EXPECT_EQ(guard.crcs[i], Crc32c({tile.shard(i), tile.bytes})) << "shard " << i;
    }
    return {guard.check.results_satisfied, guard.check.spares_satisfied};
  }

  const CodeSpec code_ = GetParam().code;
  const size_t shard_bytes_ = GetParam().shard_bytes;
  const size_t stripe_count_ = GetParam().stripe_count;
  VerifiablePlan plan_ = MakeTestPlan(code_);
  StridedShards shards_{plan_.plan, shard_bytes_, stripe_count_, 1};
};

TEST_P(HostCheckTest, AcceptsCorrectShards) {
  EXPECT_EQ(RunCheck(true), (std::array{true, true}));
  EXPECT_EQ(RunCheck(false), (std::array{true, true}));
}

TEST_P(HostCheckTest, DetectsOneWrongBitInAnyShard) {
  ASSERT_TRUE(GetDefaultCpuDevice().Run({&shards_.tile, 1}).ok());
  const size_t shard_count = shards_.tile.shard_count();
  for (size_t i = 0; i < shard_count; i += 1 + shard_count / 40) {
    for (const size_t offset : {i * 7919 % shard_bytes_, shard_bytes_ - 1}) {
      uint8_t& byte = shards_.GetShard(i, stripe_count_ - 1 - i % stripe_count_)[offset];
      byte ^= 4;
      const auto [results_satisfied, spares_satisfied] = RunCheck(false);
      EXPECT_EQ(spares_satisfied, i >= plan_.input_indexes.size())
          << "shard " << i << " at " << offset;
      EXPECT_FALSE(results_satisfied && spares_satisfied) << "shard " << i << " at " << offset;
      byte ^= 4;
    }
  }
}

TEST_P(HostCheckTest, FusedCheckDetectsInconsistentInputs) {
  for (const size_t offset : {size_t{0}, shard_bytes_ / 2, shard_bytes_ - 1}) {
    shards_.GetShard(1, stripe_count_ - 1)[offset] ^= 1;
    EXPECT_EQ(RunCheck(true), (std::array{true, false})) << offset;
    shards_.GetShard(1, stripe_count_ - 1)[offset] ^= 1;
  }
}

// The extra step changes an output after the steps that computed it correctly.
TEST_P(HostCheckTest, FusedCheckDetectsAWrongLastWrite) {
  Plan& plan = plan_.plan;
  plan.steps.push_back(
      {0, plan.first_output(), plan.first_output(), Matrix::FromEntries(*plan.field, 1, 1, {1})});
  EXPECT_EQ(RunCheck(true), (std::array{false, true}));
}

TEST_P(HostCheckTest, ComputesCrcsOfShardsThatNoEquationInvolves) {
  plan_.equations.results = {};
  EXPECT_EQ(RunCheck(true), (std::array{true, true}));
  EXPECT_EQ(RunCheck(false), (std::array{true, true}));
}

TEST_P(HostCheckTest, CancelledCheckIsNotFinished) {
  shards_.tile.is_cancelled = [] { return true; };
  CheckingGuard guard(plan_.equations, shards_.tile);
  RunHostCheck(shards_.tile, guard.check);
  EXPECT_FALSE(guard.check.finished);
  ASSERT_TRUE(GetDefaultCpuDevice().RunBatch({&shards_.tile, 1}, guard).ok());
  EXPECT_FALSE(guard.check.finished);
  EXPECT_TRUE(shards_.tile.cancelled);
}

INSTANTIATE_TEST_SUITE_P(, HostCheckTest,
                         testing::Values(CheckCase{{"isal-cauchy8", 10, 4}, 35001},
                                         CheckCase{{"isal-cauchy8", 40, 20}, 7, 300},
                                         CheckCase{{"leopard16", 10, 4}, 17002, 2},
                                         CheckCase{{"leopard16", 300, 100}, 4710},
                                         CheckCase{{"leopard16", 60, 130}, 12, 200},
                                         CheckCase{{"par2", 40, 20}, 3004},
                                         CheckCase{{"par2", 5, 4}, 4}),
                         [](const auto& test) { return std::to_string(test.index); });

// Without cancellation, the tile with the power matrix takes seconds.
TEST(CpuCancellation, StopsATileAtTheNextPollAndRunsTheRestOfTheBatch) {
  const Matrix power = {.field = &Field::Gf65536(),
                        .form = Matrix::Form::kPower,
                        .rows = MakeConsecutivePoints(0, 32768),
                        .columns = MakeConsecutivePoints(1, 32768)};
  const Matrix cauchy = {.field = &Field::Cantor(),
                         .rows = MakeConsecutivePoints(0, 32768),
                         .columns = MakeConsecutivePoints(32768, 32768)};
  std::mt19937 random(1);
  const Plan small_plan = MakeProductPlan(MakeRandomMatrix(Field::Cantor(), 9, 9, 65535, random));
  StridedShards expected(small_plan, 300, 1, 1);
  ASSERT_TRUE(ReferenceDevice().Run({&expected.tile, 1}).ok());
  for (const Plan& plan :
       {MakeProductPlan(power), MakeProductPlan(cauchy, MakeTransform(cauchy, {}))}) {
    StridedShards large(plan, 2, 1, 1);
    StridedShards small(small_plan, 300, 1, 1);
    int poll_count = 0;
    large.tile.is_cancelled = [&] { return ++poll_count >= 10; };
    small.tile.is_cancelled = [] { return false; };
    std::array batch = {large.tile, small.tile};
    ASSERT_TRUE(GetDefaultCpuDevice().Run(batch).ok());
    EXPECT_EQ(poll_count, 10);
    EXPECT_TRUE(batch[0].cancelled);
    EXPECT_EQ(std::ranges::count(large.outputs, 0xA5), std::ssize(large.outputs));
    EXPECT_FALSE(batch[1].cancelled);
    EXPECT_TRUE(small.outputs == expected.outputs);
  }
}

}  // namespace
}  // namespace parityd
