#include "engine/devices/tile_passes.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace parityd {
namespace {

// Copies kBytes to 2 * kBytes bytes with two moves, which is several times faster than memcpy.
template <size_t kBytes>
struct ShortCopy {
  void operator()(uint8_t* target, const uint8_t* source, size_t bytes) const {
    std::memcpy(target, source, kBytes);
    std::memcpy(target + bytes - kBytes, source + bytes - kBytes, kBytes);
  }
};

// Calls visit(copy) with the fastest copy function for `bytes`, which is at least 1.
template <size_t kBytes = 1, typename Visitor>
void SelectCopyFunction(size_t bytes, Visitor visit) {
  if constexpr (kBytes == kCacheLineBytes) {
    visit([](uint8_t* target, const uint8_t* source, size_t size) {
      std::memcpy(target, source, size);
    });
  } else if (bytes <= 2 * kBytes) {
    visit(ShortCopy<kBytes>());
  } else {
    SelectCopyFunction<2 * kBytes>(bytes, visit);
  }
}

}  // namespace

std::vector<TilePass> SplitIntoPasses(const Tile& tile, size_t max_bytes) {
  constexpr size_t kMinEfficientBytes = 2048;
  constexpr size_t kCachedBytes = 256 << 10;
  constexpr size_t kMaxPackedBytes = 4 * kMiB;
  const size_t row_count = std::max<size_t>(tile.plan->row_count(), 1);
  const size_t max_packed_row_bytes =
      std::max(std::bit_floor(std::min(std::max(kCachedBytes / row_count, kMinEfficientBytes),
                                       kMaxPackedBytes / row_count)),
               simd::kSimdBlockBytes);
  const bool packs_whole_shards =
      tile.stripes.count > 1 && tile.bytes < std::min(kMinEfficientBytes, max_packed_row_bytes);
  const size_t direct_bytes =
      packs_whole_shards ? 0 : tile.bytes / simd::kSimdBlockBytes * simd::kSimdBlockBytes;
  const size_t packed_bytes = tile.bytes - direct_bytes;
  const size_t group_size = max_packed_row_bytes / std::max<size_t>(packed_bytes, 1);

  std::vector<TilePass> passes;
  for (size_t first = 0; first < tile.stripes.count; first += group_size) {
    const size_t count = std::min(group_size, tile.stripes.count - first);
    for (size_t stripe = first; stripe < first + count; ++stripe) {
      for (size_t done = 0; done < direct_bytes; done += max_bytes) {
        passes.push_back({stripe, 1, tile.offset + done, std::min(max_bytes, direct_bytes - done)});
      }
    }
    if (packed_bytes != 0) {
      passes.push_back({first, count, tile.offset + direct_bytes, packed_bytes});
    }
  }
  return passes;
}

// In the kSplit layout, a row has the whole blocks of all stripes, and then blocks that are filled
// with the symbols of their short last blocks.
ShardPacker::ShardPacker(const Tile& tile, const TilePass& pass)
    : tile_(tile), row_bytes_(pass.row_bytes()) {
  constexpr size_t kBlockSymbols = kBlockBytes / 2;
  const bool is_split = tile.plan->field->layout() == Layout::kSplit;
  const size_t tail_symbols = is_split ? pass.bytes % kBlockBytes / 2 : 0;
  const size_t body_bytes = pass.bytes - 2 * tail_symbols;
  for (size_t i = 0; i < pass.stripe_count; ++i) {
    const size_t stripe = tile.stripes.first + pass.first_stripe + i;
    if (body_bytes != 0) runs_.push_back({stripe, pass.offset, i * body_bytes, body_bytes});
    for (size_t done = 0; done < tail_symbols;) {
      const size_t symbol = pass.stripe_count * body_bytes / 2 + i * tail_symbols + done;
      const size_t count = std::min(tail_symbols - done, kBlockSymbols - symbol % kBlockSymbols);
      const size_t shard_offset = pass.offset + body_bytes + done;
      const size_t row_offset = 2 * symbol - symbol % kBlockSymbols;
      runs_.push_back({stripe, shard_offset, row_offset, count});
      runs_.push_back({stripe, shard_offset + tail_symbols, row_offset + kBlockSymbols, count});
      done += count;
    }
  }
}

// Calls visit(copy, shard, shard_offset, row_offset, bytes). Shards are taken in groups whose rows
// stay in the L1 cache, and within a group in the order in which packed stripes lie in memory.
template <typename Visitor>
void ShardPacker::ForEachCopy(size_t shard_count, size_t stripe_stride, Visitor visit) const {
  constexpr size_t kGroupShards = 64;
  for (size_t first = 0; first < shard_count; first += kGroupShards) {
    const size_t end = std::min(first + kGroupShards, shard_count);
    for (const Run& run : runs_) {
      SelectCopyFunction(run.bytes, [=](auto copy) {
        const size_t shard_offset = run.stripe * stripe_stride + run.shard_offset;
        for (size_t shard = first; shard < end; ++shard) {
          visit(copy, shard, shard_offset, run.row_offset, run.bytes);
        }
      });
    }
  }
}

void ShardPacker::PackShards(size_t first_shard, size_t shard_count, RowArray rows) const {
  for (size_t i = 0; i < shard_count; ++i) {
    std::memset(rows[i] + row_bytes_ - simd::kSimdBlockBytes, 0, simd::kSimdBlockBytes);
  }
  const bool is_input = first_shard < tile_.inputs.size();
  const simd::RowList shards = is_input ? tile_.inputs.subspan(first_shard)
                                        : tile_.outputs.subspan(first_shard - tile_.inputs.size());
  ForEachCopy(shard_count, is_input ? tile_.stripes.input_stride : tile_.stripes.output_stride,
              [=](auto copy, size_t shard, size_t shard_offset, size_t row_offset, size_t bytes) {
                copy(rows[shard] + row_offset, shards[shard] + shard_offset, bytes);
              });
}

void ShardPacker::UnpackOutputs(RowArray rows) const {
  const std::span<uint8_t* const> shards = tile_.outputs;
  ForEachCopy(shards.size(), tile_.stripes.output_stride,
              [=](auto copy, size_t shard, size_t shard_offset, size_t row_offset, size_t bytes) {
                copy(shards[shard] + shard_offset, rows[shard] + row_offset, bytes);
              });
}

}  // namespace parityd
