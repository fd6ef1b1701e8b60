#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/operations/job.h"

namespace parityd {

using PlanCallback =
    std::move_only_function<void(absl::StatusOr<std::shared_ptr<const VerifiablePlan>>)>;

// The services that operations need from their host. Thread-safe. No method blocks for long, and
// each callback runs exactly once, on any thread, possibly before the method returns.
class Executor {
 public:
  virtual ~Executor() = default;

  // `request` must stay valid until `callback` runs.
  virtual void GetPlan(const PlanRequest& request, const CallContext& context,
                       PlanCallback callback) = 0;

  // Runs `job` on a device and verifies the result.
  virtual void Submit(Job job, JobCallback callback) = 0;

  // Runs `task` on a worker thread.
  virtual void RunOnHost(const CallContext& context, std::move_only_function<void()> task) = 0;

  // Contiguous, uninitialized shards in private memory. UNAVAILABLE if no memory is free now, and
  // RESOURCE_EXHAUSTED if they are too large for a reply.
  virtual absl::StatusOr<ShardLayout> AllocateShards(size_t shard_count, size_t shard_bytes) = 0;
};

}  // namespace parityd
