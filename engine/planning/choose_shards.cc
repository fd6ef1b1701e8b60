#include "engine/planning/choose_shards.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "engine/planning/flatten.h"
#include "engine/planning/reconstruction.h"
#include "engine/planning/resource_estimate.h"

namespace parityd {
namespace {

// The arguments of ChooseShards, classified.
struct ShardChoice {
  ShardChoice(const CodeSpec& code, const Indexes& available, const Indexes& requested)
      : candidates(available) {
    std::vector<bool> is_available(code.shard_count());
    std::vector<bool> is_requested(code.shard_count());
    for (const uint32_t index : available) is_available[index] = true;
    for (const uint32_t index : requested) {
      is_requested[index] = true;
      (is_available[index] ? present : missing).push_back(index);
    }
    // Requested shards are read in any case, so they have no additional cost.
    std::ranges::stable_partition(candidates, [&](uint32_t index) { return is_requested[index]; });
  }

  Indexes candidates;  // The available shards, in order of preference.
  Indexes present;     // Requested and available.
  Indexes missing;     // Requested and not available.
};

// Plans `missing` from the data in `candidates` and the parity that the solver selects.
absl::StatusOr<ShardPlan> PlanWithoutSpares(const Matrix& generator,
                                            std::span<const uint32_t> candidates,
                                            const Indexes& missing,
                                            CancellationThrottle& throttle) {
  ErasurePattern pattern(generator.columns.size(), candidates, missing);
  ASSIGN_OR_RETURN(Solution solution, SolveErasures(generator, pattern, throttle));
  pattern.input_parity = solution.equations;
  return PlanBySyndromes(generator, pattern, std::move(solution));
}

// For a caller's matrix: solves with the sparsest parity first, and returns the inputs that have a
// non-zero coefficient in some output.
absl::StatusOr<Indexes> ChooseSparseShards(const CodeFamily& family, const CodeSpec& code,
                                           ShardChoice& choice, CancellationThrottle& throttle) {
  Indexes zero_counts(code.shard_count(), code.k);
  for (size_t i = 0; i < code.m; ++i) {
    zero_counts[code.k + i] =
        std::ranges::count(std::span(code.matrix).subspan(i * code.k, code.k), 0U);
  }
  std::ranges::stable_sort(choice.candidates, std::greater(),
                           [&](uint32_t index) { return zero_counts[index]; });
  ASSIGN_OR_RETURN(
      ShardPlan shard_plan,
      PlanWithoutSpares(family.make_generator(code), choice.candidates, choice.missing, throttle));
  Indexes chosen;
  if (EstimateFlattenWork(shard_plan.plan) > kMaxFlattenWork) {
    chosen = std::move(shard_plan.input_indexes);
  } else if (!shard_plan.input_indexes.empty()) {
    ASSIGN_OR_RETURN(const Plan flat, FlattenPlan(shard_plan.plan, throttle));
    const std::vector<uint16_t>& entries = *flat.steps[0].matrix.table;
    for (size_t j = 0; j < flat.input_count; ++j) {
      size_t row = 0;
      while (row < flat.output_count && entries[row * flat.input_count + j] == 0) ++row;
      if (row < flat.output_count) chosen.push_back(shard_plan.input_indexes[j]);
    }
  }
  // An all-zero shard depends on no input, but a request needs one shard for the shard size.
  if (chosen.empty()) chosen.push_back(choice.candidates[0]);
  chosen.append_range(choice.present);
  return chosen;
}

absl::StatusOr<Indexes> ChooseUnsortedShards(const CodeFamily& family, const CodeSpec& code,
                                             ShardChoice choice, CancellationThrottle& throttle) {
  if (choice.missing.empty() && (!family.is_mds || choice.present.size() <= code.k)) {
    return std::move(choice.present);
  }
  const bool is_caller_matrix = family.parameter == CodeFamily::Parameter::kMatrix;
  if (const size_t min_count = is_caller_matrix ? 1 : code.k;
      choice.candidates.size() < min_count) {
    return absl::FailedPreconditionError(
        absl::StrFormat("%d shards are available, expected at least %d for %s %d+%d",
                        choice.candidates.size(), min_count, family.name, code.k, code.m));
  }
  if (is_caller_matrix) return ChooseSparseShards(family, code, choice, throttle);

  // Prefers k shards that determine the whole stripe.
  Indexes preferred(choice.candidates.begin(), choice.candidates.begin() + code.k);
  if (family.is_mds) return preferred;
  const Matrix generator = family.make_generator(code);
  // SolveTable also succeeds with a rank below k, if that determines the missing shards.
  const auto has_full_rank = [&](const ShardPlan& plan) {
    return plan.input_indexes.size() == code.k;
  };
  if (const auto plan = PlanWithoutSpares(generator, preferred, choice.missing, throttle);
      plan.ok() && has_full_rank(*plan)) {
    return preferred;
  }
  ASSIGN_OR_RETURN(ShardPlan shard_plan,
                   PlanWithoutSpares(generator, choice.candidates, choice.missing, throttle));
  return std::move(has_full_rank(shard_plan) ? shard_plan.input_indexes : choice.candidates);
}

ResourceEstimate EstimateChoice(const CodeSpec& code, const Indexes& available,
                                const Indexes& requested) {
  const auto family = CheckCode(code);
  if (!family.ok()) return {};
  ResourceEstimate estimate = EstimateLinearPasses(code);
  if ((*family)->is_mds) return estimate;
  const ShardChoice choice(code, available, requested);
  if (choice.missing.empty()) return estimate;
  const ErasurePattern pattern(code.k, available, choice.missing);
  estimate += EstimateSolver(**family, code, pattern);
  if ((*family)->parameter == CodeFamily::Parameter::kMatrix) {
    estimate += EstimateFlattening(code, pattern);
  } else if (available.size() > code.k) {
    const ResourceEstimate first_attempt = EstimateSolver(
        **family, code, {code.k, std::span(choice.candidates).first(code.k), choice.missing});
    // The first attempt frees its memory before the second one starts.
    estimate.bytes =
        std::max(estimate.bytes, EstimateLinearPasses(code).bytes + first_attempt.bytes);
    estimate.nanoseconds += first_attempt.nanoseconds;
  }
  return estimate;
}

}  // namespace

absl::StatusOr<Indexes> ChooseShards(const CodeSpec& code, const Indexes& available,
                                     const Indexes& requested,
                                     const CancellationCheck& check_cancelled) {
  ASSIGN_OR_RETURN(const CodeFamily* family, CheckCode(code));
  CancellationThrottle throttle(check_cancelled);
  ASSIGN_OR_RETURN(Indexes chosen,
                   ChooseUnsortedShards(*family, code, {code, available, requested}, throttle));
  std::ranges::sort(chosen);
  chosen.erase(std::ranges::unique(chosen).begin(), chosen.end());
  return chosen;
}

uint64_t EstimateChooseShardsBytes(const CodeSpec& code, const Indexes& available,
                                   const Indexes& requested) {
  return EstimateChoice(code, available, requested).bytes;
}

bool IsSlowToChoose(const CodeSpec& code, const Indexes& available, const Indexes& requested) {
  return EstimateChoice(code, available, requested).is_slow();
}

}  // namespace parityd
