#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"

namespace parityd {

// Shard `i` of stripe `s` starts at `starts[i] + s * stripe_stride`, which must not overflow.
struct StridedShards {
  std::span<const uint8_t* const> starts;
  size_t stripe_stride = 0;
};

// INVALID_ARGUMENT if an output of any stripe shares a byte with another shard of any stripe.
absl::Status CheckNoShardOverlap(const StridedShards& inputs, const StridedShards& outputs,
                                 size_t shard_bytes, size_t stripe_count);

}  // namespace parityd
