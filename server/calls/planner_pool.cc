#include "server/calls/planner_pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

using SharedPlan = std::shared_ptr<const VerifiablePlan>;

// The thread count bounds the memory of smaller plans.
constexpr uint64_t kMinReservedPlanningBytes = kMiB;

// A plan that the cache has dropped or refused still takes memory until its jobs end.
SharedPlan AttachReservation(SharedPlan plan, MemoryBudget::Reservation reservation) {
  const VerifiablePlan* address = plan.get();
  const uint64_t bytes = plan->GetTotalMemoryBytes();
  if (bytes < kMinReservedPlanningBytes) return plan;
  reservation.Resize(bytes);
  return {std::make_shared<std::pair<MemoryBudget::Reservation, SharedPlan>>(std::move(reservation),
                                                                             std::move(plan)),
          address};
}

}  // namespace

void PlannerPool::GetPlan(const PlanRequest& request, const CallContext& context,
                          PlanCallback callback) {
  // Planning these takes less time than passing them to another thread.
  constexpr size_t kMaxInlineEntryCount = 1024;
  if (absl::Status status = context.CheckActive(); !status.ok()) return callback(status);
  if (size_t{request.code.k} * request.code.m <= kMaxInlineEntryCount) {
    return callback(cache_.Get(request, std::cref(context)));
  }
  if (SharedPlan cached = cache_.Find(request)) return callback(std::move(cached));

  const bool is_slow = IsSlowToPlan(request);
  absl::StatusOr<Admission> admission = AdmitCall(context, is_slow);
  if (!admission.ok()) return callback(admission.status());

  const size_t hash = HashPlanRequest(request);
  std::unique_lock lock(mutex_);
  for (auto [entry, end] = pending_by_hash_.equal_range(hash); entry != end; ++entry) {
    const Waiter& first = entry->second.waiters.front();
    // Joining another flow's queued plan would mean waiting in its queue.
    if ((entry->second.is_running || GetFlow(first.context) == GetFlow(context)) &&
        *first.request == request) {
      entry->second.waiters.emplace_back(&request, context, std::move(callback),
                                         *std::move(admission));
      return;
    }
  }
  PendingPlan& pending = pending_by_hash_.emplace(hash, PendingPlan())->second;
  pending.waiters.emplace_back(&request, context, std::move(callback), *std::move(admission));
  lock.unlock();
  Enqueue(context, EstimatePlanningBytes(request), is_slow,
          [this, hash, &pending](auto reservation) {
            RunPendingPlan(hash, pending, std::move(reservation));
          });
}

void PlannerPool::RunPendingPlan(size_t hash, PendingPlan& pending,
                                 absl::StatusOr<MemoryBudget::Reservation> reservation) {
  std::unique_lock lock(mutex_);
  pending.is_running = true;
  const Waiter& first = pending.waiters.front();
  lock.unlock();

  const auto plan = [&]() -> absl::StatusOr<SharedPlan> {
    RETURN_IF_ERROR(reservation.status());
    ASSIGN_OR_RETURN(SharedPlan made, cache_.Get(*first.request, std::cref(first.context)));
    return AttachReservation(std::move(made), *std::move(reservation));
  }();

  lock.lock();
  std::list<Waiter> waiters = std::move(pending.waiters);
  auto entry = pending_by_hash_.equal_range(hash).first;
  while (&entry->second != &pending) ++entry;
  pending_by_hash_.erase(entry);
  lock.unlock();

  const bool was_interrupted =
      absl::IsCancelled(plan.status()) || absl::IsDeadlineExceeded(plan.status());
  for (Waiter& waiter : waiters) {
    waiter.admission.reset();
    if (was_interrupted && &waiter != &first) {
      GetPlan(*waiter.request, waiter.context, std::move(waiter.callback));
    } else {
      std::exchange(waiter.callback, nullptr)(plan);
    }
  }
}

// Calls may wait minutes for slow plans, so one client's must leave message memory for the others.
absl::StatusOr<PlannerPool::Admission> PlannerPool::AdmitCall(const CallContext& context,
                                                              bool is_slow) {
  const uint64_t bytes = context.message_bytes;
  if (!is_slow || bytes == 0) return Admission();
  const uint64_t max_bytes = budget_.GetMaxBytes(MemoryUse::kUnaryMessage) / 2;
  const std::lock_guard lock(admission_mutex_);
  uint64_t& admitted_bytes = admitted_bytes_by_client_[context.client_id];
  if (admitted_bytes >= max_bytes) {
    return absl::UnavailableError(absl::StrFormat(
        "this client's calls hold %d bytes while they wait for plans, expected less than %d; retry",
        admitted_bytes, max_bytes));
  }
  admitted_bytes += bytes;
  return Admission(nullptr, [this, bytes, client_id = context.client_id](void*) {
    const std::lock_guard release_lock(admission_mutex_);
    const auto entry = admitted_bytes_by_client_.find(client_id);
    entry->second -= bytes;
    if (entry->second == 0) admitted_bytes_by_client_.erase(entry);
  });
}

void PlannerPool::Submit(const CallContext& context, uint64_t bytes, bool is_slow, Task task) {
  absl::StatusOr<Admission> admission = AdmitCall(context, is_slow);
  if (!admission.ok()) return task(admission.status());
  Enqueue(context, bytes, is_slow,
          [admission = *std::move(admission), task = std::move(task)](auto reservation) mutable {
            task(std::move(reservation));
          });
}

void PlannerPool::Enqueue(const CallContext& context, uint64_t bytes, bool is_slow, Task task) {
  auto start = [&pool = is_slow ? slow_pool_ : fast_pool_, context, task = std::move(task)](
                   std::optional<MemoryBudget::Reservation> reservation) mutable {
    pool.Submit(context,
                [context, task = std::move(task), reservation = std::move(reservation)]() mutable {
                  // The wait has no deadline, so only cancellation ends it without a reservation.
                  if (absl::Status status = context.CheckActive(); !status.ok())
                    return task(status);
                  task(*std::move(reservation));
                });
  };
  if (bytes < kMinReservedPlanningBytes) return start(MemoryBudget::Reservation());
  budget_.ReserveAsync({MemoryUse::kPlanning, bytes, !is_slow && bytes <= 16 * kMiB}, context,
                       absl::InfiniteFuture(), std::move(start));
}

}  // namespace parityd
