#include "common/shard_overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace parityd::testing {
namespace {

TEST(ShardOverlapTest, AgreesWithMarkingEveryByte) {
  std::mt19937_64 random(1);
  std::vector<uint8_t> memory(512);
  int disjoint_count = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const size_t shard_bytes = 1 + random() % 4;
    const size_t stripe_count = 1 + random() % 5;
    std::vector<const uint8_t*> starts(2 + random() % 3);
    const size_t spread = 1 + random() % 200;
    for (const uint8_t*& start : starts) start = &memory[random() % spread];
    const size_t input_stride = random() % 40;
    const StridedShards inputs{std::span(starts).first(1 + random() % (starts.size() - 1)),
                               input_stride};
    const StridedShards outputs{std::span(starts).subspan(inputs.starts.size()),
                                random() % 2 == 0 ? input_stride : random() % 40};

    bool overlaps = false;
    std::ranges::fill(memory, 0);
    for (const StridedShards* shards : {&inputs, &outputs}) {
      for (const uint8_t* start : shards->starts) {
        for (size_t i = 0; i < stripe_count * shard_bytes; ++i) {
          uint8_t& mark = memory[start - memory.data() + i / shard_bytes * shards->stripe_stride +
                                 i % shard_bytes];
          overlaps |= std::exchange(mark, 1) == 1 && shards == &outputs;
        }
      }
    }
    ASSERT_EQ(CheckNoShardOverlap(inputs, outputs, shard_bytes, stripe_count).ok(), !overlaps)
        << trial;
    disjoint_count += overlaps ? 0 : 1;
  }
  EXPECT_GT(disjoint_count, 5000);
}

}  // namespace
}  // namespace parityd::testing
