#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "engine/operations/executor.h"
#include "engine/planning/plan_cache.h"
#include "server/memory/budget.h"
#include "server/scheduling/fair_thread_pool.h"

namespace parityd {

// Runs planning within the memory budget, so that one client's slow plans delay nobody else's fast
// ones. Concurrent requests for one plan are planned once. Thread-safe.
class PlannerPool {
 public:
  // Receives an error instead of the reservation if the call ended while it waited.
  using Task = std::move_only_function<void(absl::StatusOr<MemoryBudget::Reservation>)>;

  PlannerPool(PlanCache& cache, MemoryBudget& budget) : cache_(cache), budget_(budget) {}

  // As Executor::GetPlan.
  void GetPlan(const PlanRequest& request, const CallContext& context, PlanCallback callback);

  // Runs `task` on a worker once `bytes` of planning memory are reserved. A slow task may get
  // UNAVAILABLE immediately.
  void Submit(const CallContext& context, uint64_t bytes, bool is_slow, Task task);

 private:
  // Counts a call's message against its client's limit until it is destroyed.
  using Admission = std::shared_ptr<void>;

  struct Waiter {
    const PlanRequest* request;
    CallContext context;
    PlanCallback callback;
    Admission admission;
  };
  // The first waiter's call does the planning.
  struct PendingPlan {
    std::list<Waiter> waiters;
    bool is_running = false;
  };

  absl::StatusOr<Admission> AdmitCall(const CallContext& context, bool is_slow);
  void Enqueue(const CallContext& context, uint64_t bytes, bool is_slow, Task task);
  void RunPendingPlan(size_t hash, PendingPlan& pending,
                      absl::StatusOr<MemoryBudget::Reservation> reservation);

  PlanCache& cache_;
  MemoryBudget& budget_;

  std::mutex admission_mutex_;
  std::unordered_map<uint64_t, uint64_t> admitted_bytes_by_client_;

  std::mutex mutex_;
  std::unordered_multimap<size_t, PendingPlan> pending_by_hash_;

  FairThreadPool fast_pool_{4};
  FairThreadPool slow_pool_{6, /*max_threads_per_flow=*/4};
};

}  // namespace parityd
