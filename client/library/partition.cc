#include "client/library/partition.h"

#include <algorithm>
#include <utility>

#include "client/library/strided_tile.h"
#include "client/library/stripe_tile.h"
#include "common/arithmetic.h"
#include "common/rpc/protocol.h"

namespace parityd::internal {
namespace {

// Below this, the overhead of each shard costs more than its bytes.
constexpr size_t kMinEfficientTileBytes = 1024;
// A batch's response waits for its last stripe, so several smaller batches overlap better.
constexpr size_t kTargetBatchStripes = 256;
constexpr size_t kShardOverheadBytes = 16;
constexpr size_t kMaxStridedStripes = size_t{1} << 20;  // The daemon's limit.

// The number of shards whose bytes are in the larger of the request and the response.
size_t CountMessageShards(const Stripe& stripe) {
  // To locate errors on a device, the daemon stages a shard for each parity shard.
  if (stripe.is_on_device && stripe.max_correction_count > 0) return stripe.inputs.size();
  if (stripe.is_shared()) return stripe.max_correction_count;
  return std::max(stripe.inputs.size(), stripe.outputs.size() + stripe.max_correction_count);
}

// Splits `shard_bytes` into tiles of nearly equal size.
size_t ChooseTileBytes(size_t shard_bytes, size_t shard_count, const PartitionLimits& limits) {
  if (shard_count == 0) return shard_bytes;
  const size_t max_tile_bytes =
      std::max({limits.target_message_bytes / shard_count, kTileMultiple,
                std::min(kMinEfficientTileBytes, limits.max_tile_message_bytes / shard_count)});
  const size_t tile_count = DivideUp(shard_bytes, max_tile_bytes);
  return std::min<size_t>(RoundUp(DivideUp(shard_bytes, tile_count), kTileMultiple), shard_bytes);
}

}  // namespace

PartitionLimits::PartitionLimits(const v1::Limits& daemon_limits, bool expects_pool)
    : target_message_bytes(expects_pool ? 8 * kMiB : 4 * kMiB),
      max_tile_message_bytes(daemon_limits.max_message_bytes() / 4),
      max_batch_stripes(std::min<size_t>(kTargetBatchStripes, daemon_limits.max_batch_stripes())) {}

std::deque<RequestPartition> PartitionStripes(std::span<Stripe> stripes,
                                              const PartitionLimits& limits) {
  std::deque<RequestPartition> partitions;
  bool can_extend_last = false;
  for (Stripe& stripe : stripes) {
    if (!stripe.status.ok()) continue;
    const size_t shard_count = CountMessageShards(stripe);
    const size_t tile_bytes = ChooseTileBytes(stripe.shard_bytes, shard_count, limits);
    const size_t message_bytes = stripe.fields.size() + shard_count * tile_bytes +
                                 stripe.shard_count() * kShardOverheadBytes;
    const bool is_one_tile = tile_bytes == stripe.shard_bytes;
    const bool extends_last =
        is_one_tile && can_extend_last &&
        partitions.back().tiles.size() < limits.max_batch_stripes &&
        partitions.back().message_bytes + message_bytes <= limits.target_message_bytes;
    for (size_t offset = 0; offset < stripe.shard_bytes; offset += tile_bytes) {
      RequestPartition& partition = extends_last ? partitions.back() : partitions.emplace_back();
      partition.message_bytes += message_bytes;
      partition.tiles.push_back(std::make_unique<StripeTile>(
          stripe, ColumnRange{offset, std::min(tile_bytes, stripe.shard_bytes - offset)}));
    }
    can_extend_last = is_one_tile;
  }
  return partitions;
}

std::deque<RequestPartition> PartitionStridedBatch(StridedOperation& operation,
                                                   const PartitionLimits& limits) {
  const StridedBatch& batch = operation.batch;
  const size_t shard_count =
      operation.is_shared() ? 0 : std::max(operation.input_count, operation.output_count);
  const size_t tile_bytes = ChooseTileBytes(batch.shard_bytes, shard_count, limits);
  const size_t stripe_bytes = shard_count * tile_bytes;
  const size_t max_stripe_count = std::clamp<size_t>(
      limits.target_message_bytes / std::max<size_t>(stripe_bytes, 1), 1, kMaxStridedStripes);
  std::deque<RequestPartition> partitions;
  for (size_t first = 0; first < batch.stripe_count; first += max_stripe_count) {
    const size_t count = std::min(max_stripe_count, batch.stripe_count - first);
    for (size_t offset = 0; offset < batch.shard_bytes; offset += tile_bytes) {
      RequestPartition& partition = partitions.emplace_back();
      partition.message_bytes = count * stripe_bytes;
      partition.tiles.push_back(std::make_unique<StridedTile>(
          operation, first, count,
          ColumnRange{offset, std::min(tile_bytes, batch.shard_bytes - offset)}));
    }
  }
  return partitions;
}

}  // namespace parityd::internal
