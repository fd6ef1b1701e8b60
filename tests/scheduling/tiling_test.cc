#include "server/scheduling/tiling.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "server/scheduling/job_cost.h"
#include "server/scheduling/job_queue.h"

namespace parityd::testing {
namespace {

Job MakeUnboundJob(size_t shard_count, size_t shard_bytes, size_t stripe_count = 1) {
  return {.plan = std::make_shared<VerifiablePlan>(),
          .inputs = {.shards = std::vector<uint8_t*>(shard_count), .stripe_stride = 1000},
          .outputs = {.stripe_stride = 2000},
          .shard_bytes = shard_bytes,
          .stripe_count = stripe_count};
}

// A range is cut again with other hints when it moves to another device.
TEST(TilingTest, TilesCoverEveryColumnOnceUnderChangingHints) {
  std::mt19937_64 random(1);
  const auto draw_size = [&](int max_bits) {
    return 1 + random() % (size_t{1} << random() % max_bits);
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const auto state = std::make_shared<JobState>();
    const Job& job = state->job = MakeUnboundJob(draw_size(5), draw_size(12), draw_size(7));
    JobQueue queue;
    queue.Push({state, 0, GetColumnCount(job)});
    std::map<size_t, size_t> tile_widths;
    while (!queue.empty()) {
      const BatchingHints hints{.batch_bytes = draw_size(20), .min_tile_width = draw_size(12)};
      const ColumnRange range = queue.PopColumns(
          GetNextTileWidth(job, queue.Front().first, queue.Front().count, hints, random() % 9));
      if (random() % 3 == 0) {
        queue.Push(range);
        continue;
      }
      const Tile tile = MakeTile(job, job.plan->plan, range.first, range.count);
      ASSERT_GT(tile.bytes, 0);
      ASSERT_EQ(tile.offset % kBlockBytes, 0);
      ASSERT_LE(tile.offset + tile.bytes, job.shard_bytes);
      ASSERT_TRUE(tile.bytes % kBlockBytes == 0 || tile.offset + tile.bytes == job.shard_bytes);
      ASSERT_TRUE(tile.stripes.count == 1 || tile.bytes == job.shard_bytes);
      ASSERT_EQ(tile.input_offset(), tile.stripes.first * 1000 + tile.offset);
      ASSERT_EQ(tile.output_offset(), tile.stripes.first * 2000 + tile.offset);
      ASSERT_TRUE(tile_widths
                      .emplace(tile.stripes.first * job.shard_bytes + tile.offset,
                               tile.stripes.count * tile.bytes)
                      .second);
    }
    size_t covered = 0;
    for (const auto& [first, width] : tile_widths)
      ASSERT_EQ(std::exchange(covered, first + width), first);
    ASSERT_EQ(covered, GetColumnCount(job));
    ASSERT_EQ(queue.host_cost(), 0);
  }
}

TEST(TilingTest, SplitCountRespectsThreadCountAndMinimumSizes) {
  BatchingHints hints{
      .batch_bytes = 64 * kMiB, .min_split_bytes = 2 * kMiB, .min_split_width = 8192};
  const auto get_split_count = [&](size_t shard_count, size_t shard_bytes, size_t thread_count) {
    return GetSplitCount(MakeUnboundJob(shard_count, shard_bytes), shard_bytes, hints,
                         thread_count);
  };
  EXPECT_EQ(get_split_count(1100, 65536, 6), 6);
  EXPECT_EQ(get_split_count(1100, 65536, 1), 1);
  EXPECT_EQ(get_split_count(1100, 16384, 6), 2);
  EXPECT_EQ(get_split_count(7, kMiB, 6), 3);
  EXPECT_EQ(get_split_count(16, 87382, 6), 1);
  EXPECT_EQ(get_split_count(7, 64 * kMiB, 6), 12);  // Seven tiles would leave five threads idle.
  hints.min_split_bytes = 0;
  EXPECT_EQ(get_split_count(1100, 65536, 6), 1);
}

}  // namespace
}  // namespace parityd::testing
