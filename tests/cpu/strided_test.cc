#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "engine/devices/cpu/cpu_device.h"
#include "engine/devices/reference_device.h"
#include "engine/planning/transform.h"
#include "tests/cpu/plans.h"
#include "tests/cpu/strided_shards.h"

namespace parityd {
namespace {

// The reference device runs each stripe as a tile of its own, so the test covers its strides too.
void ExpectStripesMatchSingleTiles(const Plan& plan, size_t shard_bytes, size_t stripe_count) {
  SCOPED_TRACE(testing::Message() << "field " << plan.field->id() << ", " << stripe_count
                                  << " stripes of " << shard_bytes << " bytes");
  ReferenceDevice reference;
  StridedShards expected(plan, shard_bytes, stripe_count, 1);
  for (size_t stripe = 0; stripe < stripe_count; ++stripe) {
    std::vector<uint8_t*> shards(expected.tile.shard_count());
    for (size_t i = 0; i < shards.size(); ++i) shards[i] = expected.GetShard(i, stripe);
    Tile tile{&plan, std::span(shards).first(plan.input_count),
              std::span(shards).last(plan.output_count), 0, shard_bytes};
    ASSERT_TRUE(reference.Run({&tile, 1}).ok());
  }
  for (Device* device : {&GetDefaultCpuDevice(), static_cast<Device*>(&reference)}) {
    StridedShards actual(plan, shard_bytes, stripe_count, 1);
    ASSERT_TRUE(device->Run({&actual.tile, 1}).ok());
    EXPECT_TRUE(actual.outputs == expected.outputs) << device->info().id;
  }
}

TEST(StridedTile, MatchesSingleTilesAtEveryShortSizeAndPreservesGaps) {
  std::mt19937 random(1);
  for (const Field* field : Field::All()) {
    const Plan plan = MakeProductPlan(MakeRandomMatrix(*field, 2, 3, field->order(), random));
    for (size_t bytes = field->symbol_bytes(); bytes <= 200; bytes += field->symbol_bytes()) {
      ExpectStripesMatchSingleTiles(plan, bytes, 1 + bytes % 23);
    }
  }
}

TEST(StridedTile, MatchesSingleTilesOverSeveralPasses) {
  const Matrix matrix = {.field = &Field::Cantor(),
                         .rows = MakeConsecutivePoints(0, 3),
                         .columns = MakeConsecutivePoints(4, 70)};
  const std::vector<std::pair<size_t, size_t>> shapes = {{2, 2100}, {12, 400}, {512, 9},  {1206, 3},
                                                         {2046, 2}, {2048, 2}, {2170, 18}};
  for (const auto& [shard_bytes, stripe_count] : shapes) {
    ExpectStripesMatchSingleTiles(MakeProductPlan(matrix, MakeTransform(matrix, {})), shard_bytes,
                                  stripe_count);
  }
}

TEST(StridedTile, IsInconsistentIfAnyStripeIs) {
  constexpr size_t kStripeCount = 40;
  const Field& field = Field::Cantor();
  // The check is the sum of the two inputs.
  const Plan plan = {.field = &field,
                     .input_count = 2,
                     .check_count = 1,
                     .steps = {{0, 2, 1, Matrix::FromEntries(field, 1, 1, {1})}}};
  ReferenceDevice reference;
  for (Device* device : {&GetDefaultCpuDevice(), static_cast<Device*>(&reference)}) {
    for (const size_t bytes : {12, 2100}) {
      StridedShards shards(plan, bytes, kStripeCount, 1);
      for (size_t stripe = 0; stripe < kStripeCount; ++stripe) {
        ASSERT_TRUE(device->Run({&shards.tile, 1}).ok());
        EXPECT_FALSE(shards.tile.consistent);
        const size_t shuffled = stripe * 7 % kStripeCount;
        std::copy_n(shards.GetShard(0, shuffled), bytes, shards.GetShard(1, shuffled));
      }
      ASSERT_TRUE(device->Run({&shards.tile, 1}).ok());
      EXPECT_TRUE(shards.tile.consistent);
    }
  }
}

}  // namespace
}  // namespace parityd
