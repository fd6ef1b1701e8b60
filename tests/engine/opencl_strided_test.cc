// Verified tiles of several stripes on an OpenCL device, against the reference.
#include <gtest/gtest.h>

#include <array>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/verification/batch_verifier.h"
#include "tests/engine/strided_job.h"
#include "tests/support/opencl.h"

namespace parityd::testing {
namespace {

using enum StridedShape::Order;

class StridedTest : public ::testing::Test {
 protected:
  // The small pool makes large tiles run in several passes.
  static void SetUpTestSuite() {
    device_ = OpenClDevice::Open(GetTestDevice(), {.memory_bytes = 24 * kMiB}).value();
  }
  static void TearDownTestSuite() { device_.reset(); }

  static Device::Pin Pin(const StridedJob& job) {
    return device_->PinMemory(job.pages(), job.memory().size()).value();
  }

  static void RunTiles(const VerifiablePlan& plan, std::span<Tile> tiles,
                       bool on_private_copy = false) {
    std::vector<TileVerification> verifications(
        tiles.size(), {.equations = &plan.equations, .rerun_on_private_copy = on_private_copy});
    OutputWriteGuard allow_all;
    ASSERT_EQ(RunVerifiedBatch(*device_, tiles, verifications, allow_all).status(),
              absl::OkStatus());
    for (const TileVerification& verification : verifications) {
      EXPECT_EQ(verification.rerun_on_private_copy, on_private_copy);
    }
  }

  static void ExpectReconstruction(const CodeSpec& code, const Indexes& lost,
                                   const StridedShape& shape, bool pinned, bool on_private_copy) {
    SCOPED_TRACE(absl::StrFormat("%s %d+%d x %d x %d, order %d", code.name, code.k, code.m,
                                 shape.shard_bytes, shape.stripe_count,
                                 std::to_underlying(shape.order)));
    const VerifiablePlan plan =
        MakeVerifiablePlan({.code = code,
                            .input_indexes = GetComplement(code.shard_count(), lost),
                            .output_indexes = lost},
                           device_->costs());
    const StridedJob job(code, plan, shape, 1);
    const Device::Pin pin = pinned ? Pin(job) : nullptr;
    Tile tile = job.MakeTile();
    RunTiles(plan, {&tile, 1}, on_private_copy);
    EXPECT_TRUE(tile.consistent);
    EXPECT_TRUE(job.HasExpectedBytes());
  }

  static inline std::unique_ptr<Device> device_;
};

TEST_F(StridedTest, RandomLayoutsMatchTheReference) {
  std::mt19937_64 random(22);
  int run_count = 0;
  for (int round = 0; round < 300; ++round) {
    const CodeSpec code = ChooseRandomCode(random, round % 10 == 0 ? 80 : 12);
    const Indexes lost = SampleIndexes(random, code.shard_count(), random() % (code.m + 1));
    const PlanRequest request{
        .code = code,
        .input_indexes = GetComplement(code.shard_count(), lost),
        .output_indexes = {lost.begin() + (lost.size() > 1 && random() % 2 == 0), lost.end()}};
    if (!MakeShardPlan(request, {}).ok()) continue;
    const VerifiablePlan plan =
        MakeVerifiablePlan(request, round % 3 == 0 ? CostModel{0, 0} : CostModel{});
    if (plan.plan.steps.empty()) continue;
    ++run_count;
    const StridedShape shape{
        .shard_bytes = ChooseRandomShardBytes(random, code, round % 2 == 0 ? 40 : 3000),
        .stripe_count = 2 + random() % (1 + random() % 150),
        .order = static_cast<StridedShape::Order>(random() % 3),
        .shard_padding = random() % 2 * (random() % (1 + random() % 600)),
        .group_padding = random() % 2 * (random() % (1 + random() % 5000))};
    SCOPED_TRACE(absl::StrFormat("round %d", round));
    const StridedJob job(code, plan, shape, round);
    const Device::Pin pin = random() % 4 != 0 ? Pin(job) : nullptr;
    const size_t split = 1 + random() % (shape.stripe_count - 1);
    std::array tiles = {job.MakeTile(split, shape.stripe_count - split), job.MakeTile(0, split)};
    RunTiles(plan, tiles, /*on_private_copy=*/round % 7 == 0);
    ASSERT_TRUE(job.HasExpectedBytes());
    ASSERT_TRUE(tiles[0].consistent && tiles[1].consistent);

    if (plan.plan.check_count == 0) continue;
    const size_t stripe = random() % shape.stripe_count;
    job.GetShard(plan.input_indexes.size() - 1, stripe)[random() % shape.shard_bytes] ^=
        1 << random() % 8;
    RunTiles(plan, tiles);
    ASSERT_EQ(tiles[0].consistent, stripe < split);
    ASSERT_EQ(tiles[1].consistent, stripe >= split);
  }
  EXPECT_GT(run_count, 200);
}

TEST_F(StridedTest, TilesLargerThanThePoolRunInSeveralPasses) {
  for (const auto order : {kStripeMajor, kPacked, kShardMajor}) {
    for (const auto& [shard_bytes, stripe_count] :
         {std::pair{2U, 70001U}, {12U, 70001U}, {1206U, 2001U}, {4096U, 601U}}) {
      ExpectReconstruction({"rs-simd16", 4, 3}, {1, 3, 5}, {shard_bytes, stripe_count, order},
                           /*pinned=*/true, /*on_private_copy=*/shard_bytes == 1206);
    }
  }
}

TEST_F(StridedTest, AStripeLargerThanThePoolRunsInColumns) {
  for (const bool on_private_copy : {false, true}) {
    ExpectReconstruction({"rs-simd16", 2, 1}, {0}, {3 * kMiB + 38, 2, kStripeMajor, 10},
                         /*pinned=*/true, on_private_copy);
  }
}

TEST_F(StridedTest, InputsMayOverlapOrRepeat) {
  const CodeSpec code{"par2", 2, 1};
  const VerifiablePlan plan =
      MakeVerifiablePlan({.code = code, .input_indexes = {0, 1}, .output_indexes = {2}});
  const StridedJob job(code, plan, {100, 300, kPacked}, 1);
  const Device::Pin pin = Pin(job);
  for (const size_t input_stride : {0, 2, 150}) {
    Tile tile = job.MakeTile();
    tile.stripes.input_stride = input_stride;
    RunTiles(plan, {&tile, 1});
    // The first parity shard of par2 is the XOR of the data shards.
    for (size_t stripe = 0; stripe < 300; ++stripe) {
      for (size_t i = 0; i < 100; ++i) {
        ASSERT_EQ(tile.shard(2, stripe)[i], tile.shard(0, stripe)[i] ^ tile.shard(1, stripe)[i]);
      }
    }
  }
}

// The plan's coefficient is wrong, and only one input symbol is not zero.
TEST_F(StridedTest, OneWrongSymbolInAnyStripeIsDetected) {
  for (const char* code_name : {"isal-cauchy8", "par2", "rs-simd16"}) {
    const CodeSpec code{code_name, 3, 2};
    VerifiablePlan plan =
        MakeVerifiablePlan({.code = code, .input_indexes = {0, 1, 2}, .output_indexes = {3, 4}});
    Step& step = plan.plan.steps[0];
    step.transform.reset();
    step.matrix.rows[1].scale = plan.plan.field->Multiply(step.matrix.rows[1].scale, 2);
    const StridedJob job(code, plan, {70, 300}, 1);
    std::ranges::fill(job.memory(), 0);
    Tile tile = job.MakeTile();
    RunTiles(plan, {&tile, 1});
    for (size_t stripe = 2; stripe < 300; stripe += 3) {
      uint8_t& byte = job.GetShard(stripe / 3 % 3, stripe)[stripe % 70];
      byte = 1;
      TileVerification verification{&plan.equations};
      OutputWriteGuard allow_all;
      ASSERT_TRUE(absl::IsDataLoss(
          RunVerifiedBatch(*device_, {&tile, 1}, {&verification, 1}, allow_all).status()))
          << code_name << ", stripe " << stripe;
      byte = 0;
    }
  }
}

TEST_F(StridedTest, ACancelledTileStopsAfterOnePass) {
  const CodeSpec code{"backblaze8", 2, 1};
  const VerifiablePlan plan =
      MakeVerifiablePlan({.code = code, .input_indexes = {0, 1}, .output_indexes = {2}});
  const StridedJob job(code, plan, {4096, 2000}, 1);
  Tile tile = job.MakeTile();
  tile.is_cancelled = [] { return true; };
  RunTiles(plan, {&tile, 1});
  EXPECT_TRUE(tile.cancelled);
  EXPECT_EQ(std::ranges::count(job.GetShard(2, 1999), 0xEE), 4096);
}

}  // namespace
}  // namespace parityd::testing
