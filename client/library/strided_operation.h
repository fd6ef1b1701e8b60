#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "client/library/shared_buffers.h"
#include "parityd/client.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::internal {

// The offset in `shards.memory` of the shard at `position` of the first stripe.
template <typename Memory>
size_t GetShardOffset(const StridedBuffer<Memory>& shards, size_t position) {
  return (shards.positions.empty() ? position : shards.positions[position]) * shards.shard_stride;
}

// The arguments and results of one strided operation.
struct StridedOperation {
  StridedOperation(v1::CodeStridedRequest::Operation kind, const Code& code,
                   StridedBatch arguments);

  // Checks that the layouts fit their memory and that no output overlaps another shard, which the
  // daemon cannot do for packed or split requests. Then sets the regions.
  absl::Status CheckLayouts(const SharedBuffers& buffers);

  bool is_shared() const {
    return input_region != nullptr && (output_region != nullptr || output_count == 0);
  }

  StridedBatch batch;
  v1::CodeStridedRequest request;  // The fields that all tiles have in common.
  size_t input_count = 0;          // For each stripe.
  size_t output_count = 0;
  std::shared_ptr<SharedRegion> input_region;  // Null for ordinary memory.
  std::shared_ptr<SharedRegion> output_region;

  absl::Status status;
  std::vector<bool> consistent;  // For each stripe of a Verify.
};

}  // namespace parityd::internal
