// Equations that verify a plan's results. They are derived from the code's generator, so they
// detect a wrong plan as well as a faulty device.
#pragma once

#include <cstddef>
#include <memory>

#include "engine/planning/planner.h"

namespace parityd {

// Each member is a plan without outputs, whose check rows are random linear combinations of the
// code's equations. Wrong shards pass with probability at most 2^-64. An unused one has no steps.
struct CheckEquations {
  // The inputs of both are the verified plan's inputs and then its outputs, or a prefix of those.
  Plan results;  // Passes if the outputs are correct.
  Plan spares;   // Passes if the inputs are consistent, provided that `results` passes.
};

struct VerifiablePlan : ShardPlan {
  size_t GetTotalMemoryBytes() const;

  CheckEquations equations;
  double cost = 0;  // Multiply-adds for each column of symbols.
  // An equivalent plan for the CPU device's cost model, or null if this plan serves both.
  std::shared_ptr<const VerifiablePlan> host_plan;
};

// INTERNAL if `shard_plan` does not compute what `request` specifies.
absl::StatusOr<VerifiablePlan> AddCheckEquations(
    const PlanRequest& request, ShardPlan shard_plan, const CostModel& costs,
    const CancellationCheck& check_cancelled = NeverCancel);

}  // namespace parityd
