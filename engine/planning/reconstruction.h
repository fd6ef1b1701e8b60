// The two forms of reconstruction plan. The inputs of both are the input data, then the parity that
// replaces the lost data, then the spare parity, which is recomputed and compared.
#pragma once

#include "absl/status/statusor.h"
#include "engine/planning/planner.h"
#include "engine/planning/solvers.h"

namespace parityd {

// Runs the solver for the generator's form.
absl::StatusOr<Solution> SolveErasures(const Matrix& generator, const ErasurePattern& pattern,
                                       CancellationThrottle& throttle);

// For any generator: computes the syndromes, applies `solution` to them, and encodes the output
// parity and the spare parity.
ShardPlan PlanBySyndromes(const Matrix& generator, const ErasurePattern& pattern,
                          Solution solution);

// Extends a plan without outputs that checks syndromes, so that it first computes them from
// `input_data` and the parity. The syndromes become its outputs.
ShardPlan PrependSyndromeStep(const Matrix& generator, const Indexes& input_data,
                              ShardPlan syndrome_check);

// For a Cauchy generator: computes each result directly from k shards.
ShardPlan PlanByInterpolation(const Matrix& generator, const ErasurePattern& pattern);

}  // namespace parityd
