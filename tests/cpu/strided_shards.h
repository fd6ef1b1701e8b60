#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "engine/devices/device.h"

namespace parityd {

// Random shards for stripes [1, 1 + stripe_count) of a job, with gaps between shards and stripes.
struct StridedShards {
  static constexpr size_t kGapBytes = 3;

  StridedShards(const Plan& plan, size_t shard_bytes, size_t stripe_count, uint32_t seed) {
    const size_t shard_stride = shard_bytes + kGapBytes;
    const StripeRange stripes = {1, stripe_count, plan.input_count * shard_stride + kGapBytes,
                                 plan.output_count * shard_stride};
    // The inputs end with the last shard, so that a sanitizer detects any read past it.
    inputs.resize((1 + stripe_count) * stripes.input_stride - 2 * kGapBytes);
    outputs.resize((1 + stripe_count) * stripes.output_stride, 0xA5);
    std::minstd_rand random(seed);
    std::ranges::generate(inputs, std::ref(random));
    for (size_t i = 0; i < plan.input_count; ++i)
      input_pointers.push_back(&inputs[i * shard_stride]);
    for (size_t i = 0; i < plan.output_count; ++i)
      output_pointers.push_back(&outputs[i * shard_stride]);
    tile = {&plan, input_pointers, output_pointers, 0, shard_bytes, false, stripes};
  }
  StridedShards(const StridedShards&) = delete;
  StridedShards& operator=(const StridedShards&) = delete;

  uint8_t* GetShard(size_t index, size_t stripe) {
    return const_cast<uint8_t*>(tile.shard(index, stripe));
  }

  std::vector<uint8_t> inputs;
  std::vector<uint8_t> outputs;
  std::vector<const uint8_t*> input_pointers;
  std::vector<uint8_t*> output_pointers;
  Tile tile;
};

}  // namespace parityd
