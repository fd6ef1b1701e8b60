// Any weights u on the parity shards give an equation of the code: u * parity = (u * G) * data. A
// check equation needs random weights on the results and zero weights on absent shards. Pulling the
// random weights back through the plan proposes u. The generator G alone then gives the data
// weights, which have the required values only if the plan is correct.
#include "engine/planning/check_equations.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "common/status_macros.h"
#include "engine/planning/pull_back.h"

namespace parityd {
namespace {

absl::Status MakeWrongPlanError() {
  return absl::InternalError("the plan does not satisfy the code's equations");
}

// Returns 64 bits of random weights for each of `count` rows from `first_row`, or one unit vector
// for each row if that needs no more equations.
RowWeights GenerateWeights(const Plan& plan, size_t first_row, size_t count) {
  thread_local absl::BitGen random;
  const size_t symbol_bits = 8 * plan.field->symbol_bytes();
  const size_t max_equation_count = 64 / symbol_bits;
  RowWeights weights(std::min(count, max_equation_count), plan.row_count());
  for (size_t row = 0; row < count; ++row) {
    const uint64_t bits = count <= max_equation_count ? uint64_t{1} << row * symbol_bits : random();
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i][first_row + row] = bits >> i * symbol_bits & plan.field->order();
    }
  }
  return weights;
}

// The plan whose check rows are the weighted sums of `shards`, which are its inputs from
// `first_input` on. It has several steps if there are more shards than a matrix can have columns.
Plan MakeCheckPlan(const Field& field, const RowWeights& shard_weights, const Indexes& shards,
                   uint32_t first_input) {
  constexpr size_t kMaxColumns = 1 << 16;
  Plan plan{.field = &field,
            .input_count = static_cast<uint32_t>(first_input + shards.size()),
            .check_count = static_cast<uint32_t>(shard_weights.size())};
  for (uint32_t first = 0; first < shards.size(); first += kMaxColumns) {
    const size_t column_count = std::min(kMaxColumns, shards.size() - first);
    std::vector<uint16_t> entries(plan.check_count * column_count);
    for (size_t i = 0; i < plan.check_count; ++i) {
      for (size_t j = 0; j < column_count; ++j) {
        entries[i * column_count + j] = shard_weights[i][shards[first + j]];
      }
    }
    plan.steps.push_back(
        {first_input + first, plan.input_count,
         first == 0 ? std::nullopt : std::optional(plan.input_count),
         Matrix::FromEntries(field, plan.check_count, column_count, std::move(entries))});
  }
  return plan;
}

Indexes SortIndexes(Indexes indexes) {
  if (!std::ranges::is_sorted(indexes)) std::ranges::sort(indexes);
  return indexes;
}

// Whether the plan has the shard indexes of the request, which the equations assume.
bool MatchesRequest(const PlanRequest& request, const ShardPlan& shard_plan) {
  using enum PlanRequest::Kind;
  const auto& [plan, inputs, outputs] = shard_plan;
  if (inputs.size() != plan.input_count || outputs.size() != plan.output_count) return false;
  if (request.is_contribution()) {
    return !plan.steps.empty() && outputs == MakeIndexRange(request.code.k, request.code.m) &&
           std::ranges::mismatch(request.input_indexes, inputs).in1 == request.input_indexes.end();
  }
  if (plan.steps.empty()) {
    return request.kind != kSyndromes && request.output_indexes.empty() && plan.check_count == 0;
  }
  const Indexes sorted_inputs = SortIndexes(request.input_indexes);
  const Indexes parity(std::ranges::lower_bound(sorted_inputs, request.code.k),
                       sorted_inputs.end());
  if (SortIndexes(inputs) != (request.kind == kReconstructFromSyndromes ? parity : sorted_inputs)) {
    return false;
  }
  if (request.kind == kSyndromes) return SortIndexes(outputs) == parity;
  return std::ranges::is_sorted(request.output_indexes)
             ? outputs == request.output_indexes
             : SortIndexes(outputs) == SortIndexes(request.output_indexes);
}

class EquationBuilder {
 public:
  EquationBuilder(const PlanRequest& request, const ShardPlan& shard_plan, Matrix generator,
                  const CancellationCheck& check_cancelled)
      : request_(request),
        shard_plan_(shard_plan),
        plan_(shard_plan.plan),
        k_(request.code.k),
        generator_(std::move(generator)),
        throttle_(check_cancelled) {}

  absl::StatusOr<Plan> BuildForResults() {
    if (plan_.output_count == 0) return Plan{};
    // Contributions and syndromes treat the absent data as zero.
    const bool is_partial_sum =
        request_.is_contribution() || request_.kind == PlanRequest::Kind::kSyndromes;
    const Indexes data = is_partial_sum ? ErasurePattern(k_, request_.input_indexes, {}).input_data
                                        : GetStripeData();
    return Build(shard_plan_.output_indexes, plan_.first_output(), shard_plan_.output_indexes,
                 data);
  }

  absl::StatusOr<Plan> BuildForSpares() {
    const Indexes data = GetStripeData();
    if (!request_.is_contribution() && plan_.input_count - plan_.check_count > data.size()) {
      return MakeWrongPlanError();
    }
    if (plan_.check_count == 0) return Plan{};
    return Build(
        {shard_plan_.input_indexes.end() - plan_.check_count, shard_plan_.input_indexes.end()},
        plan_.first_check(), {}, data);
  }

 private:
  // The data shards that are not zero by definition.
  Indexes GetStripeData() const {
    return request_.kind == PlanRequest::Kind::kReconstructFromSyndromes
               ? ErasurePattern(k_, request_.input_indexes, {}).lost_data
               : MakeIndexRange(0, k_);
  }

  // Builds equations over the inputs and `outputs`, with random weights on the shards `tested`,
  // which the plan computes in the rows from `first_row`. Data shards outside `data` are zero.
  absl::StatusOr<Plan> Build(const Indexes& tested, size_t first_row, const Indexes& outputs,
                             const Indexes& data) {
    Indexes shards = shard_plan_.input_indexes;
    shards.append_range(outputs);
    const RowWeights random_weights = GenerateWeights(plan_, first_row, tested.size());
    ASSIGN_OR_RETURN(RowWeights shard_weights, ComputeParityWeights(random_weights, outputs));
    RETURN_IF_ERROR(ComputeDataWeights(shards, data, shard_weights));

    // An equation over the inputs equals its parity terms applied to the syndromes, which are fewer
    // shards, and which the result equations verify.
    const bool reads_syndromes = request_.kind == PlanRequest::Kind::kSyndromes && outputs.empty();
    Plan equations = reads_syndromes ? MakeCheckPlan(*plan_.field, shard_weights,
                                                     shard_plan_.output_indexes, plan_.input_count)
                                     : MakeCheckPlan(*plan_.field, shard_weights, shards, 0);
    for (size_t i = 0; i < shard_weights.size(); ++i) {
      const std::span<uint16_t> weights = shard_weights[i];
      for (size_t j = 0; j < tested.size(); ++j) {
        if (weights[tested[j]] != random_weights[i][first_row + j]) return MakeWrongPlanError();
      }
      for (const uint32_t shard : shards) weights[shard] = 0;
      if (std::ranges::max(weights) != 0) return MakeWrongPlanError();
    }
    return equations;
  }

  // Returns weights by shard index, with zero for the data shards.
  absl::StatusOr<RowWeights> ComputeParityWeights(const RowWeights& random_weights,
                                                  const Indexes& outputs) {
    const Indexes& inputs = shard_plan_.input_indexes;
    const size_t first_parity =
        std::ranges::find_if(inputs, [&](uint32_t shard) { return shard >= k_; }) - inputs.begin();
    RowWeights row_weights = random_weights;
    RETURN_IF_ERROR(PullBackToInputs(plan_, first_parity, row_weights, throttle_));
    RowWeights shard_weights(row_weights.size(), k_ + generator_.rows.size());
    for (size_t i = 0; i < row_weights.size(); ++i) {
      const std::span<uint16_t> weights = shard_weights[i];
      for (size_t j = first_parity; j < inputs.size(); ++j) weights[inputs[j]] = row_weights[i][j];
      for (size_t j = 0; j < outputs.size(); ++j) {
        if (outputs[j] >= k_) weights[outputs[j]] = random_weights[i][plan_.first_output() + j];
      }
    }
    return shard_weights;
  }

  // Multiplies the weights of the parity in `shards` by the generator's columns for `data`.
  absl::Status ComputeDataWeights(const Indexes& shards, const Indexes& data,
                                  RowWeights& shard_weights) {
    Indexes parity;
    std::vector<uint8_t> is_seen(generator_.rows.size());
    for (const uint32_t shard : shards) {
      if (shard >= k_ && std::exchange(is_seen[shard - k_], 1) == 0) parity.push_back(shard - k_);
    }
    RowWeights packed(shard_weights.size(), data.size() + parity.size());
    for (size_t i = 0; i < packed.size(); ++i) {
      for (size_t j = 0; j < parity.size(); ++j) {
        packed[i][data.size() + j] = shard_weights[i][k_ + parity[j]];
      }
    }
    RETURN_IF_ERROR(PullBack(generator_.Select(parity, data), data.size(), 0, packed, throttle_));
    for (size_t i = 0; i < packed.size(); ++i) {
      for (size_t j = 0; j < data.size(); ++j) shard_weights[i][data[j]] = packed[i][j];
    }
    return absl::OkStatus();
  }

  const PlanRequest& request_;
  const ShardPlan& shard_plan_;
  const Plan& plan_;
  const uint32_t k_;
  const Matrix generator_;
  CancellationThrottle throttle_;
};

}  // namespace

size_t VerifiablePlan::GetTotalMemoryBytes() const {
  return sizeof(*this) + (input_indexes.capacity() + output_indexes.capacity()) * sizeof(uint32_t) +
         GetHeapBytes(plan) + GetHeapBytes(equations.results) + GetHeapBytes(equations.spares) +
         (host_plan ? host_plan->GetTotalMemoryBytes() : 0);
}

absl::StatusOr<VerifiablePlan> AddCheckEquations(const PlanRequest& request, ShardPlan shard_plan,
                                                 const CostModel& costs,
                                                 const CancellationCheck& check_cancelled) {
  if (!MatchesRequest(request, shard_plan)) return MakeWrongPlanError();
  VerifiablePlan result{std::move(shard_plan)};
  if (result.plan.steps.empty()) return result;
  ASSIGN_OR_RETURN(const CodeFamily* family, CheckCode(request.code));
  EquationBuilder builder(request, result, family->make_generator(request.code), check_cancelled);
  ASSIGN_OR_RETURN(result.equations.results, builder.BuildForResults());
  ASSIGN_OR_RETURN(result.equations.spares, builder.BuildForSpares());
  result.cost = EstimatePlanCost(result.plan, costs);
  return result;
}

}  // namespace parityd
