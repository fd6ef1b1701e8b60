#include "engine/planning/plan_cache.h"

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

size_t EstimateKeyBytes(const PlanRequest& request) {
  constexpr size_t kAllocatorOverhead = 512;
  return kAllocatorOverhead +
         sizeof(uint32_t) * (request.code.exponents.size() + request.code.matrix.size() +
                             request.input_indexes.size() + request.output_indexes.size());
}

bool UsesTransform(const Plan& plan) {
  return std::ranges::any_of(plan.steps,
                             [](const Step& step) { return step.transform.has_value(); });
}

// The check equations depend only on the code and the shard order, so they verify both plans.
absl::Status AddHostPlan(const PlanRequest& request, const CostModel& host_costs,
                         const CancellationCheck& check_cancelled, VerifiablePlan& primary) {
  // Cost models differ only in the cost of transforms, which the other fields do not have.
  if (!primary.plan.field->has_cantor_basis()) return absl::OkStatus();
  ASSIGN_OR_RETURN(ShardPlan host, MakeShardPlan(request, host_costs, check_cancelled));
  if (host.input_indexes != primary.input_indexes ||
      host.output_indexes != primary.output_indexes ||
      (!UsesTransform(host.plan) && !UsesTransform(primary.plan))) {
    return absl::OkStatus();
  }
  const double cost = EstimatePlanCost(host.plan, host_costs);
  primary.host_plan = std::make_shared<VerifiablePlan>(std::move(host), primary.equations, cost);
  return absl::OkStatus();
}

}  // namespace

size_t HashPlanRequest(const PlanRequest& request) {
  const CodeSpec& code = request.code;
  return absl::HashOf(request.kind, code.name, code.k, code.m, code.exponents, code.matrix,
                      request.input_indexes, request.output_indexes);
}

std::shared_ptr<const VerifiablePlan> PlanCache::Find(const PlanRequest& request) {
  return Find(request, HashPlanRequest(request));
}

std::shared_ptr<const VerifiablePlan> PlanCache::Find(const PlanRequest& request, size_t hash) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_by_hash_.find(hash);
  if (found == entries_by_hash_.end() || found->second->request != request) return nullptr;
  ++stats_.hits;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->plan;
}

absl::StatusOr<std::shared_ptr<const VerifiablePlan>> PlanCache::Get(
    const PlanRequest& request, const CancellationCheck& check_cancelled) {
  const size_t hash = HashPlanRequest(request);
  if (auto cached = Find(request, hash)) return cached;
  ASSIGN_OR_RETURN(ShardPlan shard_plan, MakeShardPlan(request, costs_, check_cancelled));
  ASSIGN_OR_RETURN(VerifiablePlan verifiable_plan,
                   AddCheckEquations(request, std::move(shard_plan), costs_, check_cancelled));
  if (host_costs_) {
    RETURN_IF_ERROR(AddHostPlan(request, *host_costs_, check_cancelled, verifiable_plan));
  }
  const size_t bytes = verifiable_plan.GetTotalMemoryBytes() + EstimateKeyBytes(request);
  auto plan = std::make_shared<const VerifiablePlan>(std::move(verifiable_plan));
  Entry entry{request, hash, plan, bytes};

  const std::lock_guard lock(mutex_);
  ++stats_.misses;
  if (bytes > max_bytes_) return plan;
  if (const auto existing = entries_by_hash_.find(hash); existing != entries_by_hash_.end())
    Erase(existing->second);
  while (stats_.bytes + bytes > max_bytes_) Erase(std::prev(entries_.end()));
  entries_.push_front(std::move(entry));
  entries_by_hash_[hash] = entries_.begin();
  stats_.bytes += bytes;
  return plan;
}

void PlanCache::Erase(std::list<Entry>::iterator entry) {
  stats_.bytes -= entry->bytes;
  entries_by_hash_.erase(entry->hash);
  entries_.erase(entry);
}

PlanCache::Stats PlanCache::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace parityd
