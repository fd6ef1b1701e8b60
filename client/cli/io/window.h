// Adjacent columns of a stripe, in memory. Shards are divided into blocks, and a column is the
// block at one offset of every shard.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "common/arithmetic.h"
#include "parityd/client.h"

namespace parityd::cli {

struct Extent {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// A non-owning view. Column arguments are relative to first_column().
struct Window {
  uint8_t* memory = nullptr;
  size_t shard_stride = 0;
  size_t block_bytes = 0;
  Extent extent;  // Within each shard.

  uint64_t first_column() const { return extent.offset / block_bytes; }
  size_t column_count() const { return DivideUp(extent.bytes, block_bytes); }

  MutableBytes shard(uint32_t index) const { return {memory + index * shard_stride, extent.bytes}; }
  MutableBytes block(uint32_t index, size_t column) const {
    return GetColumns(column, 1).shard(index);
  }

  Window GetColumns(size_t first, size_t count) const {
    const size_t offset = first * block_bytes;
    return {memory + offset,
            shard_stride,
            block_bytes,
            {extent.offset + offset, std::min(count * block_bytes, extent.bytes - offset)}};
  }

  // `Shard` is InputShard or OutputShard.
  template <typename Shard>
  std::vector<Shard> GetShards(std::span<const uint32_t> indexes) const {
    std::vector<Shard> shards;
    shards.reserve(indexes.size());
    for (const uint32_t index : indexes) shards.push_back({index, shard(index)});
    return shards;
  }
};

}  // namespace parityd::cli
