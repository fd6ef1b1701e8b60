#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/devices/cancellation_poller.h"
#include "engine/devices/host_check.h"
#include "engine/devices/prefetcher.h"
#include "engine/devices/row_buffer.h"
#include "engine/devices/tile_passes.h"
#include "engine/field/row_kernel.h"

namespace parityd {

// Computes a HostCheck pass by pass. It always reads the shards from host memory itself, and tracks
// which bytes it has read, so a device can only tell it when a strip is in the cache.
class ShardChecker {
 public:
  static constexpr size_t kMaxPassBytes = 16 << 10;

  // The arguments must outlive the checker.
  ShardChecker(const Tile& tile, HostCheck& check, RowBuffer& buffer);

  // Takes the result of SplitIntoPasses in order.
  void BeginPass(const TilePass& pass);

  // Optional, and only for a pass that is not packed: checks `bytes` of a shard, which are final,
  // at `offset` from the start of the pass. Does nothing unless they are the shard's next unchecked
  // bytes. `prefetcher` must have been started with this strip size.
  void AddStrip(size_t shard, size_t offset, size_t bytes, Prefetcher& prefetcher) {
    if (checked_bytes_[shard] != offset) return;
    checked_bytes_[shard] += bytes;
    if (offset != queued_offset_ || bytes != queued_bytes_) CheckQueuedStrips(prefetcher);
    queued_offset_ = offset;
    queued_bytes_ = bytes;
    queued_shards_[queued_count_++] = shard;
    if (queued_count_ == kBlockShards) CheckQueuedStrips(prefetcher);
  }

  // Checks all remaining bytes of the pass, unless `poller` reports cancellation.
  void FinishPass(CancellationPoller& poller);

 private:
  static constexpr size_t kBlockShards = 8;
  static constexpr size_t kGroupRows = simd::RowProduct::kMaxRows;

  // Up to kGroupRows equations, and the sums that must be zero at the end of a pass.
  struct EquationGroup {
    bool* satisfied = nullptr;
    size_t row_count = 0;
    std::vector<std::array<simd::Tower::Factor, kGroupRows>> factors;  // For each shard.
    RowArray sums;
  };

  void AddEquations(const Plan& equations, bool& satisfied);
  void CheckQueuedStrips(Prefetcher& prefetcher);
  void CheckRemainingStrips(CancellationPoller& poller);
  void CheckPackedShards(CancellationPoller& poller);
  void ExtendCrc(size_t shard, size_t offset, size_t bytes);
  // Adds rows[i], weighted as shard queued_shards_[i], to the sums at `offset`.
  void AddToSums(simd::RowList rows, size_t offset, size_t bytes, simd::RowList prefetch);

  const Tile& tile_;
  HostCheck& check_;
  RowBuffer& buffer_;
  const simd::RowKernel& kernel_;
  const simd::Tower& tower_;
  std::vector<EquationGroup> groups_;

  TilePass pass_;
  RowArray packed_rows_;
  std::vector<const uint8_t*> shards_;  // At the start of the pass.
  std::vector<uint32_t> checked_bytes_;
  std::array<uint32_t, kBlockShards> queued_shards_{};
  size_t queued_count_ = 0;
  size_t queued_offset_ = 0;
  size_t queued_bytes_ = 0;
};

}  // namespace parityd
