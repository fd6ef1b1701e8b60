// Selects the cheapest plan for a request. Uses no device and no state.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/codes/code.h"
#include "engine/planning/cancellation.h"
#include "engine/planning/erasure_pattern.h"
#include "engine/planning/plan.h"

namespace parityd {

// The indexes are in range, and none occurs twice in or across the two lists.
struct PlanRequest {
  enum class Kind {
    // Computes the outputs from the inputs, and checks the spare inputs. To encode, request all
    // parity; to verify, request no outputs.
    kReconstruct,
    // Computes the contribution of the input data shards to all parity shards. This kind and the
    // next three ignore `output_indexes`.
    kContribution,
    // Computes the sum of the contributions of two versions of each input shard.
    kPairContribution,
    // Adds the contribution to m partial sums, which follow the data shards as inputs.
    kAccumulate,
    // Computes the syndrome of each input parity shard, which is that shard plus the contribution
    // of the input data, and checks the spare inputs. The inputs include data and parity.
    kSyndromes,
    // Like kReconstruct, for a stripe whose input data shards are zero, such as one with syndromes
    // as its parity. The plan's inputs are only the parity shards.
    kReconstructFromSyndromes,
  };
  bool operator==(const PlanRequest&) const = default;
  bool is_contribution() const {
    return kind == Kind::kContribution || kind == Kind::kPairContribution ||
           kind == Kind::kAccumulate;
  }

  Kind kind = Kind::kReconstruct;
  CodeSpec code;
  Indexes input_indexes;
  Indexes output_indexes;
};

// A plan, and the shard index of each of its inputs and outputs.
struct ShardPlan {
  Plan plan;
  Indexes input_indexes;
  Indexes output_indexes;
};

// In multiply-adds for each column of symbols.
double EstimatePlanCost(const Plan& plan, const CostModel& costs);
size_t GetHeapBytes(const Plan& plan);

// INVALID_ARGUMENT for an invalid code or too few inputs. FAILED_PRECONDITION if the code is not
// MDS and the inputs do not determine the outputs. RESOURCE_EXHAUSTED for too many par2 gaps.
absl::StatusOr<ShardPlan> MakeShardPlan(const PlanRequest& request, const CostModel& costs,
                                        const CancellationCheck& check_cancelled = NeverCancel);

// An upper bound on the peak heap use of MakeShardPlan and AddCheckEquations, result included.
// Like IsSlowToPlan, it takes time near-linear in the size of `request`.
uint64_t EstimatePlanningBytes(const PlanRequest& request);

// Whether those two calls may take more than about 20 ms.
bool IsSlowToPlan(const PlanRequest& request);

}  // namespace parityd
