#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "engine/operations/executor.h"
#include "server/calls/limits.h"
#include "server/calls/planner_pool.h"
#include "server/memory/budget.h"
#include "server/scheduling/scheduler.h"

namespace parityd {

// A buffer that holds `staging` for as long as a device may write it.
inline ShardBuffer MakeStagingBuffer(MemoryBudget::Reservation staging) {
  return {.lease = std::make_shared<MemoryBudget::Reservation>(std::move(staging))};
}

// Runs the engine's operations on the daemon's planners, scheduler and staging.
class DaemonExecutor final : public Executor {
 public:
  DaemonExecutor(PlannerPool& planners, Scheduler& scheduler, MemoryBudget& budget)
      : planners_(planners), scheduler_(scheduler), budget_(budget) {}

  void GetPlan(const PlanRequest& request, const CallContext& context,
               PlanCallback callback) override {
    planners_.GetPlan(request, context, std::move(callback));
  }

  void Submit(Job job, JobCallback callback) override {
    scheduler_.Submit(std::move(job), std::move(callback));
  }

  void RunOnHost(const CallContext& context, std::move_only_function<void()> task) override {
    host_pool_.Submit(context, std::move(task));
  }

  absl::StatusOr<ShardLayout> AllocateShards(size_t shard_count, size_t shard_bytes) override {
    const size_t bytes = RoundUp(shard_count * shard_bytes, kStagingAlignment);
    RETURN_IF_ERROR(CheckReplyBytes(shard_count * shard_bytes));
    auto staging = budget_.TryReserve({MemoryUse::kStaging, bytes, bytes <= kSmallCallBytes});
    if (!staging) return absl::UnavailableError("the daemon's staging memory is full; retry");
    uint8_t* const base = staging->data();
    return ShardLayout::MakeContiguous(base, shard_count, shard_bytes,
                                       MakeStagingBuffer(*std::move(staging)));
  }

  Scheduler& scheduler() const { return scheduler_; }

 private:
  PlannerPool& planners_;
  Scheduler& scheduler_;
  MemoryBudget& budget_;
  FairThreadPool host_pool_{6, /*max_threads_per_flow=*/4};
};

}  // namespace parityd
