// Seeded test stripes, and the test vectors of tests/data/vectors.tsv.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/devices/device.h"
#include "engine/planning/planner.h"

namespace parityd::testing {

using Shard = std::vector<uint8_t>;
using Shards = std::vector<Shard>;

// Returns shards from SplitMix64, the generator of the test vectors.
Shards MakeSeededShards(size_t count, size_t bytes, uint64_t seed);
void FillSeeded(std::span<uint8_t> bytes, uint64_t state);

struct TestVector {
  std::string Name() const;

  CodeSpec code;
  size_t shard_bytes = 0;
  uint64_t seed = 0;
  std::string parity_sha256;
};
std::vector<TestVector> LoadTestVectors();
std::string ComputeSha256(const Shards& shards);

// Returns seeded data and its parity, computed from the generator matrix by the reference device.
Shards MakeReferenceStripe(const CodeSpec& code, size_t shard_bytes, uint64_t seed);

// Returns a code of any family with k and m at most `max_shard_count`.
CodeSpec ChooseRandomCode(std::mt19937_64& random, uint32_t max_shard_count);
size_t ChooseRandomShardBytes(std::mt19937_64& random, const CodeSpec& code, size_t max_bytes);

// Returns `count` distinct indexes below `size`, in random order.
Indexes SampleIndexes(std::mt19937_64& random, size_t size, size_t count);
// Returns the indexes below `size` that are not in `indexes`, ascending.
Indexes GetComplement(size_t size, const Indexes& indexes);
Shards SelectShards(const Shards& stripe, const Indexes& indexes);

// A plan bound to the shards of a stripe and to new output buffers filled with 0xA5.
struct BoundPlan {
  BoundPlan(const ShardPlan& shard_plan, const Shards& stripe);
  Tile MakeTile(size_t offset, size_t bytes) const {
    return {plan, input_pointers, output_pointers, offset, bytes};
  }
  Tile MakeFullTile() const { return MakeTile(0, shard_bytes); }

  const Plan* plan;
  size_t shard_bytes;
  Shards outputs;
  std::vector<const uint8_t*> input_pointers;
  std::vector<uint8_t*> output_pointers;
};

}  // namespace parityd::testing
