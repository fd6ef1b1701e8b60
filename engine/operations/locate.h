#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "engine/operations/executor.h"
#include "engine/operations/request.h"

namespace parityd {

// The corrupt shards of a stripe, with their correct bytes.
struct Corrections {
  Indexes indexes;     // In ascending order.
  ShardLayout shards;  // In one buffer from Executor::AllocateShards.
  std::vector<uint32_t> crcs;
};

// The result has the CRCs of the request's inputs.
using LocateCallback = std::move_only_function<void(JobResult, Corrections)>;

// Finds and corrects the corrupt shards of an MDS code's stripe. DATA_LOSS if there are more than
// its spare shards can locate. `request` must stay valid until `callback` runs.
void RunLocate(Executor& executor, const StripeRequest& request, LocateCallback callback);

// The DATA_LOSS error for a request whose shards are inconsistent, with the likely corrupt shards
// if its spare shards can locate them. It reads every shard.
absl::Status DescribeInconsistency(const StripeRequest& request);

}  // namespace parityd
