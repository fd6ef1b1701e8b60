// Divides a tile into passes whose rows are whole SIMD blocks, for computing in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/arithmetic.h"
#include "engine/devices/device.h"
#include "engine/devices/row_buffer.h"
#include "engine/field/row_kernel.h"

namespace parityd {

// Bytes [offset, offset + bytes) of every shard of some stripes of a tile.
struct TilePass {
  size_t row_bytes() const { return RoundUp(stripe_count * bytes, simd::kSimdBlockBytes); }
  // Whether the shards cannot serve as rows, and must be copied with a ShardPacker.
  bool is_packed() const { return row_bytes() != bytes || stripe_count > 1; }

  size_t first_stripe = 0;  // As the `stripe` argument of Tile::shard.
  size_t stripe_count = 1;
  size_t offset = 0;
  size_t bytes = 0;
};

// The passes of each stripe are in ascending order of offset. One that is not packed has at most
// `max_bytes`, a multiple of kSimdBlockBytes.
std::vector<TilePass> SplitIntoPasses(const Tile& tile, size_t max_bytes);

// Copies between the shards of a pass and rows of pass.row_bytes(), in which the symbols of all its
// stripes are adjacent, in the field's layout, and followed by zeros.
class ShardPacker {
 public:
  ShardPacker(const Tile& tile, const TilePass& pass);

  // Copies `shard_count` shards, counted as in Tile::shard, which are all inputs or all outputs.
  void PackShards(size_t first_shard, size_t shard_count, RowArray rows) const;
  void UnpackOutputs(RowArray rows) const;

 private:
  // A contiguous copy that is made for every shard.
  struct Run {
    size_t stripe = 0;  // Of the job.
    size_t shard_offset = 0;
    size_t row_offset = 0;
    size_t bytes = 0;
  };

  template <typename Visitor>
  void ForEachCopy(size_t shard_count, size_t stripe_stride, Visitor visit) const;

  const Tile& tile_;
  size_t row_bytes_;
  std::vector<Run> runs_;
};

}  // namespace parityd
