// Splits operations into RPCs.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "client/library/strided_operation.h"
#include "client/library/stripe.h"
#include "client/library/tile.h"

namespace parityd::internal {

// The contents of one RPC: one tile, or several whole stripes for a method's batch form.
struct RequestPartition {
  size_t message_bytes = 0;  // An estimate, for when the pool is not used.
  std::vector<std::unique_ptr<Tile>> tiles;
};

struct PartitionLimits {
  // RPCs are larger if they are likely to use the pool, but must still fit in a message.
  PartitionLimits(const v1::Limits& daemon_limits, bool expects_pool);

  size_t target_message_bytes;
  size_t max_tile_message_bytes;
  size_t max_batch_stripes;
};

// Skips stripes whose status is not OK.
std::deque<RequestPartition> PartitionStripes(std::span<Stripe> stripes,
                                              const PartitionLimits& limits);
std::deque<RequestPartition> PartitionStridedBatch(StridedOperation& operation,
                                                   const PartitionLimits& limits);

}  // namespace parityd::internal
