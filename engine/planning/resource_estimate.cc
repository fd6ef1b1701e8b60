#include "engine/planning/resource_estimate.h"

#include <algorithm>
#include <cmath>

#include "common/arithmetic.h"
#include "engine/planning/flatten.h"
#include "engine/planning/planner.h"
#include "engine/planning/solvers.h"

namespace parityd {
namespace {

constexpr uint64_t kEntryBytes = sizeof(uint16_t);
constexpr double kNanosecondsPerEntry = 3;  // To compute a matrix entry and multiply by it.

double EstimateRowOperations(double count, double element_count) {
  return count * (30 + 0.3 * element_count);
}

ResourceEstimate EstimateElimination(uint64_t unknown_count, uint64_t equation_count) {
  const uint64_t rank = std::min(unknown_count, equation_count);
  return {rank * unknown_count * kEntryBytes,
          EstimateRowOperations(equation_count * rank, unknown_count) +
              kNanosecondsPerEntry * equation_count * unknown_count};
}

// An upper bound on the matrix entries in all steps of PlanBySyndromes.
double CountStepEntries(const CodeSpec& code, const ErasurePattern& pattern) {
  const double parity_count = pattern.input_parity.size() + pattern.output_parity.size();
  const double rank = std::min(pattern.lost_data.size(), pattern.input_parity.size());
  return parity_count * code.k + 3 * rank * rank;
}

ResourceEstimate EstimatePlanning(const PlanRequest& request) {
  const CodeSpec& code = request.code;
  const auto family = CheckCode(code);
  if (!family.ok()) return {};
  ResourceEstimate estimate = EstimateLinearPasses(code);
  estimate.bytes += code.matrix.size() * kEntryBytes;  // The generator of AddCheckEquations.
  double entry_count = static_cast<double>(code.m) * request.input_indexes.size();
  if (!request.is_contribution()) {
    const ErasurePattern pattern(code.k, request.input_indexes, request.output_indexes);
    estimate += EstimateSolver(**family, code, pattern);
    if (!(*family)->is_mds && !pattern.lost_data.empty()) {
      estimate += EstimateFlattening(code, pattern);
    }
    // There are two sets of check equations if there are both outputs and spare inputs.
    const bool has_two_sets =
        (!request.output_indexes.empty() || request.kind == PlanRequest::Kind::kSyndromes) &&
        request.input_indexes.size() > code.k;
    entry_count = (has_two_sets ? 2 : 1) * CountStepEntries(code, pattern);
  }
  // In a Cantor basis the check equations use FFTs, which are in the linear passes.
  if (!(*family)->field().has_cantor_basis()) {
    estimate.nanoseconds += kNanosecondsPerEntry * entry_count;
  }
  return estimate;
}

}  // namespace

ResourceEstimate EstimateLinearPasses(const CodeSpec& code) {
  constexpr uint64_t kFixedBytes = 16 << 10;
  constexpr uint64_t kBytesPerShard = 160;
  // The Walsh-Hadamard transform and the DFT cover the whole field, and run only for large stripes.
  constexpr uint64_t kFieldTransformBytesPerShard = 2 << 10;
  constexpr uint64_t kMaxFieldTransformBytes = 2 * kMiB;
  constexpr double kNanosecondsPerShard = 500;
  const uint64_t shard_count = code.shard_count();
  return {kFixedBytes + kBytesPerShard * shard_count + code.matrix.size() * kEntryBytes +
              std::min(kFieldTransformBytesPerShard * shard_count, kMaxFieldTransformBytes),
          kNanosecondsPerShard * shard_count + kNanosecondsPerEntry * code.matrix.size()};
}

ResourceEstimate EstimateSolver(const CodeFamily& family, const CodeSpec& code,
                                const ErasurePattern& pattern) {
  const uint64_t lost_count = pattern.lost_data.size();
  const uint64_t parity_count = pattern.input_parity.size();
  // An MDS generator is a Cauchy matrix, or has so few unknowns that the linear passes cover them.
  if (family.is_mds || lost_count == 0) return {};
  if (family.parameter != CodeFamily::Parameter::kExponents) {
    // Without full rank, each output is reduced like an equation.
    const size_t output_count = pattern.output_data.size() + pattern.output_parity.size();
    return {EstimateElimination(lost_count, parity_count).bytes,
            EstimateElimination(lost_count, parity_count + output_count).nanoseconds};
  }
  if (parity_count < lost_count) return {};
  const uint64_t gap_count = CountExponentGaps(family.make_generator(code), pattern);
  if (gap_count * lost_count > kMaxGapsTimesLostShards) return {};
  ResourceEstimate estimate{0, EstimateRowOperations(lost_count, lost_count)};
  if (gap_count == 0) return estimate;
  // The long division covers at most the whole range of exponents.
  const uint64_t division_length = lost_count + family.field().order();
  estimate += {division_length * kEntryBytes, EstimateRowOperations(division_length, lost_count)};
  return estimate += EstimateElimination(gap_count, parity_count - (lost_count - gap_count));
}

ResourceEstimate EstimateFlattening(const CodeSpec& code, const ErasurePattern& pattern) {
  constexpr double kNanosecondsPerMultiplication = 0.5;
  const double input_count = pattern.input_data.size() + pattern.input_parity.size();
  const double result_count =
      pattern.input_parity.size() + pattern.output_data.size() + pattern.output_parity.size();
  // A flattened plan has r * inputs entries, and takes at least r^2 * inputs / 2 multiplications.
  const double entry_count =
      std::min(result_count * input_count, std::sqrt(2 * kMaxFlattenWork * input_count));
  return {static_cast<uint64_t>(entry_count) * kEntryBytes,
          kNanosecondsPerMultiplication *
              std::min(kMaxFlattenWork, CountStepEntries(code, pattern) * result_count)};
}

uint64_t EstimatePlanningBytes(const PlanRequest& request) {
  return EstimatePlanning(request).bytes;
}

bool IsSlowToPlan(const PlanRequest& request) { return EstimatePlanning(request).is_slow(); }

}  // namespace parityd
