#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "engine/planning/check_equations.h"

namespace parityd {

size_t HashPlanRequest(const PlanRequest& request);

// An LRU cache of plans with a byte limit. Thread-safe.
class PlanCache {
 public:
  struct Stats {
    uint64_t bytes = 0;
    uint64_t hits = 0;
    uint64_t misses = 0;
  };

  // With `host_costs`, plans get a VerifiablePlan::host_plan where the cost model matters.
  PlanCache(size_t max_bytes, CostModel costs, std::optional<CostModel> host_costs = std::nullopt)
      : max_bytes_(max_bytes), costs_(costs), host_costs_(host_costs) {}

  // Returns null on a miss.
  std::shared_ptr<const VerifiablePlan> Find(const PlanRequest& request);
  // On a miss, plans on the calling thread.
  absl::StatusOr<std::shared_ptr<const VerifiablePlan>> Get(
      const PlanRequest& request, const CancellationCheck& check_cancelled);

  Stats stats() const;

 private:
  struct Entry {
    PlanRequest request;
    size_t hash = 0;
    std::shared_ptr<const VerifiablePlan> plan;
    size_t bytes = 0;
  };

  std::shared_ptr<const VerifiablePlan> Find(const PlanRequest& request, size_t hash);
  void Erase(std::list<Entry>::iterator entry);

  const size_t max_bytes_;
  const CostModel costs_;
  const std::optional<CostModel> host_costs_;

  mutable std::mutex mutex_;
  std::list<Entry> entries_;  // Most recently used first.
  absl::flat_hash_map<size_t, std::list<Entry>::iterator> entries_by_hash_;
  Stats stats_;
};

}  // namespace parityd
