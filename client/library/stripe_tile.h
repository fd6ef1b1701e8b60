#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "client/library/stripe.h"
#include "client/library/tile.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::internal {

// A column range of one stripe, with a CRC32C for each shard in both directions.
class StripeTile final : public Tile {
 public:
  StripeTile(Stripe& stripe, ColumnRange columns)
      : Tile(stripe.status), stripe_(stripe), columns_(columns) {}

  size_t GetUnsharedBytes() const override { return stripe_.unshared_count * columns_.bytes; }
  void PrepareInputs(PoolSlice pool_slice, ParallelPass& pass) override;
  void AddToRequest(const std::shared_ptr<const void>& buffer_reference,
                    wire::Outgoing& request) override;
  absl::Status ReadResponse(const wire::Incoming& response,
                            const wire::Incoming::Stripe& entry) override;
  absl::Status CollectResults(const wire::Incoming& response) override;
  void ReadOutputs(ParallelPass& pass) override;
  absl::Status CheckOutputs() const override;
  bool InvalidateOutputBuffers() const override;
  void CollectCrcs() const override;

  // The shared-memory parts of AddToRequest and ReadResponse, for a progressive encode.
  v1::SharedMemory DescribeSharedMemory() const;
  absl::Status ReadSharedCrcs(absl::Span<const uint32_t> shared_crcs);

 private:
  bool uses_shared_memory() const { return stripe_.is_shared() || pool_slice_; }
  bool checks_shared_buffers() const { return stripe_.check_shared && !stripe_.is_on_device; }
  // Whether the client, rather than the daemon, verifies the outputs in shared memory.
  bool verifies_shared_outputs() const {
    return uses_shared_memory() && (checks_shared_buffers() || pool_slice_);
  }
  Bytes GetColumns(size_t position) const {
    return stripe_.GetShard(position).bytes.subspan(columns_.offset, columns_.bytes);
  }
  // Null unless the shard at `position` is copied through the pool.
  uint8_t* FindPoolAddress(size_t position) const;
  void PrefetchShards(size_t first_position, size_t end_position) const;
  // Adds a call of `process(i)` for the shard at each position `first_position + i`, i < `count`.
  template <typename Process>
  void AddToPass(size_t first_position, size_t count, ParallelPass& pass, Process process);

  Stripe& stripe_;
  const ColumnRange columns_;
  PoolSlice pool_slice_;
  std::vector<uint32_t> request_crcs_;   // Of a prefix of the inputs.
  std::vector<uint32_t> response_crcs_;  // By position.
  std::vector<uint32_t> output_crcs_;    // As computed by ReadOutputs.
};

}  // namespace parityd::internal
