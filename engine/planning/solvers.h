// Solvers from syndromes to lost data, one for each form of generator. A syndrome is a parity shard
// minus the contribution of the input data, so it depends only on the lost data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/planning/cancellation.h"
#include "engine/planning/erasure_pattern.h"
#include "engine/planning/plan.h"

namespace parityd {

// Its steps number rows from the first syndrome; the scratch rows follow the last syndrome.
struct Solution {
  Indexes equations;  // The parity shards whose syndromes are used.
  Indexes unknowns;   // The lost data solved for, in the order of ErasurePattern::lost_data.
  uint32_t scratch_row_count = 0;
  std::vector<Step> steps;
  Step last_step;  // Computes `unknowns`. The caller sets its target.
};

// `pattern` has lost data and, except for SolveTable, at least as many input parity shards.
// FAILED_PRECONDITION if the inputs do not determine the outputs.
Solution SolveCauchy(const Matrix& generator, const ErasurePattern& pattern);
absl::StatusOr<Solution> SolvePower(const Matrix& generator, const ErasurePattern& pattern,
                                    CancellationThrottle& throttle);
absl::StatusOr<Solution> SolveTable(const Matrix& generator, const ErasurePattern& pattern,
                                    CancellationThrottle& throttle);

// SolvePower returns RESOURCE_EXHAUSTED if its gap count times the lost data count exceeds this,
// which limits its inverse matrix to 128 MiB.
inline constexpr size_t kMaxGapsTimesLostShards = size_t{1} << 26;

// The size of the system that SolvePower solves by elimination.
size_t CountExponentGaps(const Matrix& generator, const ErasurePattern& pattern);

// A Cauchy generator defines a generalized Reed-Solomon code. Returns each shard's point z and
// multiplier u, by shard index: over the k + s shards that are `parity` or data outside
// `lost_data`, the sum of u * shard * z^l is zero for every l < s.
std::vector<ScaledPoint> ComputeShardMultipliers(const Matrix& generator, const Indexes& lost_data,
                                                 const Indexes& parity);

// The matrix that computes the shards `targets` from the k shards `sources`, for which
// `multipliers` were computed.
Matrix MakeInterpolationMatrix(const Field& field, const std::vector<ScaledPoint>& multipliers,
                               const Indexes& sources, const Indexes& targets);

}  // namespace parityd
