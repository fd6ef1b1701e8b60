#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "client/library/strided_operation.h"
#include "client/library/tile.h"

namespace parityd::internal {

// A column range of consecutive stripes of a strided batch. Shards that are not in shared buffers
// are packed, stripe after stripe, into the pool or the message.
class StridedTile final : public Tile {
 public:
  StridedTile(StridedOperation& operation, size_t first_stripe, size_t stripe_count,
              ColumnRange columns)
      : Tile(operation.status),
        operation_(operation),
        first_stripe_(first_stripe),
        stripe_count_(stripe_count),
        columns_(columns) {}

  size_t GetUnsharedBytes() const override;
  void PrepareInputs(PoolSlice pool_slice, ParallelPass& pass) override;
  void AddToRequest(const std::shared_ptr<const void>& buffer_reference,
                    wire::Outgoing& request) override;
  absl::Status ReadResponse(const wire::Incoming& response,
                            const wire::Incoming::Stripe& entry) override;
  absl::Status CollectResults(const wire::Incoming& response) override;
  void ReadOutputs(ParallelPass& pass) override;
  bool InvalidateOutputBuffers() const override;

 private:
  bool uses_shared_memory() const {
    return operation_.is_shared() || pool_inputs_ || pool_outputs_;
  }
  size_t GetPackedBytes(size_t shard_count) const {
    return stripe_count_ * shard_count * columns_.bytes;
  }
  // Where this tile's shards start if they are already packed in the caller's memory, or null.
  template <typename Memory>
  Memory::pointer FindPackedStart(const StridedBuffer<Memory>& shards, size_t shard_count) const;
  // Packs inputs into `packed`, or unpacks outputs from it.
  template <typename Memory>
  void AddCopy(const StridedBuffer<Memory>& shards, size_t shard_count, uint8_t* packed,
               ParallelPass& pass) const;
  template <typename Memory>
  v1::StridedLayout DescribeLayout(const StridedBuffer<Memory>& shards, size_t shard_count,
                                   const SharedRegion* region, PoolSlice pool_slice) const;

  StridedOperation& operation_;
  const size_t first_stripe_;
  const size_t stripe_count_;
  const ColumnRange columns_;
  PoolSlice pool_inputs_;
  PoolSlice pool_outputs_;
  std::shared_ptr<uint8_t[]>
      packed_buffer_;  // For the request's inputs, then the response's outputs.
};

}  // namespace parityd::internal
