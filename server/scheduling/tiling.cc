#include "server/scheduling/tiling.h"

#include <algorithm>

#include "common/arithmetic.h"

namespace parityd {
namespace {

// Rounds to the nearest count, so that no narrow remainder is left.
size_t CountParts(size_t total, size_t part_size) {
  return std::max<size_t>((total + part_size / 2) / part_size, 1);
}

size_t GetIdealTileWidth(const Job& job, const BatchingHints& hints) {
  return std::max({hints.batch_bytes / job.shard_count(), hints.min_tile_width, kBlockBytes});
}

}  // namespace

size_t GetSplitCount(const Job& job, size_t column_count, const BatchingHints& hints,
                     size_t thread_count) {
  if (thread_count <= 1 || hints.min_split_bytes == 0) return 1;
  const size_t max_count = std::min(column_count * job.shard_count() / hints.min_split_bytes,
                                    column_count / std::max(hints.min_split_width, kBlockBytes));
  const size_t ideal_count = CountParts(column_count, GetIdealTileWidth(job, hints));
  return std::max<size_t>(std::min<size_t>(RoundUp(ideal_count, thread_count), max_count), 1);
}

size_t GetNextTileWidth(const Job& job, size_t first_column, size_t column_count,
                        const BatchingHints& hints, size_t min_tile_count) {
  if (column_count == 0) return 0;
  const size_t tile_count =
      std::max(CountParts(column_count, GetIdealTileWidth(job, hints)), min_tile_count);
  const size_t width = DivideUp(column_count, tile_count);
  const size_t offset = first_column % job.shard_bytes;
  if (offset == 0 && width >= job.shard_bytes) {
    return CountParts(width, job.shard_bytes) * job.shard_bytes;
  }
  const size_t left_in_stripe = std::min(column_count, job.shard_bytes - offset);
  return std::min<size_t>(left_in_stripe,
                          RoundUp(left_in_stripe / CountParts(left_in_stripe, width), kBlockBytes));
}

Tile MakeTile(const Job& job, const Plan& plan, size_t first_column, size_t column_count) {
  const size_t stripe_width = std::max<size_t>(job.shard_bytes, 1);
  return {.plan = &plan,
          .inputs = job.inputs.shards,
          .outputs = job.outputs.shards,
          .offset = first_column % stripe_width,
          .bytes = std::min(column_count, job.shard_bytes),
          .stripes = {.first = first_column / stripe_width,
                      .count = std::max<size_t>(column_count / stripe_width, 1),
                      .input_stride = job.inputs.stripe_stride,
                      .output_stride = job.outputs.stripe_stride}};
}

}  // namespace parityd
