#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "client/library/parallel_pass.h"
#include "client/library/shared_memory_pool.h"
#include "common/rpc/wire.h"

namespace parityd::internal {

// Bytes [offset, offset + bytes) of every shard.
struct ColumnRange {
  size_t offset = 0;
  size_t bytes = 0;
};

// The part of an operation that one request message carries, and the unit of retry. Each attempt
// calls the methods in the order of declaration, and a pass ends before the next method is called.
class Tile {
 public:
  explicit Tile(absl::Status& operation_status) : result(operation_status) {}
  virtual ~Tile() = default;

  // The size of the shards that are not in the caller's shared buffers.
  virtual size_t GetUnsharedBytes() const = 0;
  // `pool_slice` has that size, or is empty to send all shards in the message.
  virtual void PrepareInputs(PoolSlice pool_slice, ParallelPass& pass) = 0;
  // gRPC holds `buffer_reference` for as long as it reads the caller's buffers.
  virtual void AddToRequest(const std::shared_ptr<const void>& buffer_reference,
                            wire::Outgoing& request) = 0;
  // `entry` is this tile's part of `response`.
  virtual absl::Status ReadResponse(const wire::Incoming& response,
                                    const wire::Incoming::Stripe& entry) = 0;
  // Merges results other than output shards. The caller holds the operation's lock.
  virtual absl::Status CollectResults(const wire::Incoming& response) = 0;
  virtual void ReadOutputs(ParallelPass& pass) = 0;
  virtual absl::Status CheckOutputs() const { return absl::OkStatus(); }
  // For an attempt whose outputs the daemon may still write. Returns whether any of them are in the
  // caller's shared buffers.
  virtual bool InvalidateOutputBuffers() const = 0;
  // After the successful attempt. The caller holds the operation's lock.
  virtual void CollectCrcs() const {}

  absl::Status status;   // Of the last attempt.
  absl::Status& result;  // Of the stripe or strided batch; guarded by the operation's lock.
};

}  // namespace parityd::internal
