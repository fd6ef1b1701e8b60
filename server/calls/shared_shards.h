// Turns a client's offsets in shared regions into layouts.
#pragma once

#include <cstddef>

#include "engine/operations/job.h"
#include "parityd/v1/parityd.pb.h"
#include "server/calls/decoding.h"
#include "server/memory/regions.h"

namespace parityd {

// The regions that one call may use.
struct RegionAccess {
  absl::StatusOr<std::shared_ptr<const Region>> Find(const std::string& token) const;

  RegionRegistry& registry;
  bool is_local = false;  // Whether the call came over a Unix socket.
};

// These set the layouts of `job`, whose `shard_bytes` and `stripe_count` must be set.
// INVALID_ARGUMENT if a shard leaves its region or an output overlaps another shard, or if the
// device buffers are too many or of several GPUs.
absl::Status BindSharedShards(const v1::SharedMemory& placement, size_t input_count,
                              size_t output_count, const RegionAccess& regions, Job& job);
absl::Status BindSharedShards(const StridedPlacement& placement, size_t input_count,
                              size_t output_count, const RegionAccess& regions, Job& job);

}  // namespace parityd
