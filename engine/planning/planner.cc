#include "engine/planning/planner.h"

#include <utility>

#include "common/status_macros.h"
#include "engine/planning/flatten.h"
#include "engine/planning/reconstruction.h"
#include "engine/planning/transform.h"

namespace parityd {
namespace {

absl::StatusOr<ShardPlan> PlanReconstruction(const CodeFamily& family, const PlanRequest& request,
                                             const CostModel& costs,
                                             CancellationThrottle& throttle) {
  using enum PlanRequest::Kind;
  const CodeSpec& code = request.code;
  if (absl::Status status = CheckShardCount(family, code, request.input_indexes.size());
      !status.ok()) {
    if (!request.output_indexes.empty()) return status;
    return ShardPlan{.plan = {.field = &family.field()}};  // There is no spare input to check.
  }
  const Matrix generator = family.make_generator(code);
  ErasurePattern pattern(
      code.k, request.input_indexes,
      request.kind == kSyndromes ? std::span<const uint32_t>() : request.output_indexes);
  ASSIGN_OR_RETURN(Solution solution, SolveErasures(generator, pattern, throttle));
  if (request.kind != kReconstruct) {
    const Indexes input_data = std::exchange(pattern.input_data, {});
    ShardPlan from_syndromes = PlanBySyndromes(generator, pattern, std::move(solution));
    if (request.kind == kReconstructFromSyndromes) return from_syndromes;
    return PrependSyndromeStep(generator, input_data, std::move(from_syndromes));
  }
  ShardPlan result = PlanBySyndromes(generator, pattern, std::move(solution));
  Plan& plan = result.plan;
  if (plan.steps.size() <= 1) return result;

  const double cost = EstimatePlanCost(plan, costs);
  const double result_count = plan.output_count + plan.check_count;
  if (generator.form == Matrix::Form::kCauchy) {
    // The direct product can be a transform only if all data is lost.
    if (result_count * code.k > cost && !pattern.input_data.empty()) return result;
    ShardPlan direct = PlanByInterpolation(generator, pattern);
    return EstimatePlanCost(direct.plan, costs) < cost ? std::move(direct) : std::move(result);
  }
  // Flattening takes host time, so it must be trivial or halve the device's cost.
  const double flat_cost = result_count * plan.input_count;
  const double flatten_work = EstimateFlattenWork(plan);
  if ((flat_cost <= cost && flatten_work <= kTrivialFlattenWork) ||
      (2 * flat_cost <= cost && flatten_work <= kMaxFlattenWork)) {
    ASSIGN_OR_RETURN(plan, FlattenPlan(plan, throttle));
  }
  return result;
}

ShardPlan PlanContribution(const CodeFamily& family, const PlanRequest& request) {
  using enum PlanRequest::Kind;
  const CodeSpec& code = request.code;
  const uint32_t data_count = request.input_indexes.size();
  ShardPlan result{.input_indexes = request.input_indexes,
                   .output_indexes = MakeIndexRange(code.k, code.m)};
  if (request.kind == kPairContribution) result.input_indexes.append_range(request.input_indexes);
  if (request.kind == kAccumulate) result.input_indexes.append_range(result.output_indexes);

  const uint32_t input_count = result.input_indexes.size();
  result.plan = {.field = &family.field(), .input_count = input_count, .output_count = code.m};
  Step step{.target = input_count,
            .matrix = family.make_generator(code).Select(MakeIndexRange(0, code.m),
                                                         request.input_indexes)};
  if (request.kind == kAccumulate) step.addend = data_count;
  result.plan.steps.push_back(step);
  if (request.kind == kPairContribution) {
    step.source = data_count;
    step.addend = input_count;
    result.plan.steps.push_back(std::move(step));
  }
  return result;
}

template <typename T>
size_t GetCapacityBytes(const std::vector<T>& values) {
  return values.capacity() * sizeof(T);
}

}  // namespace

double EstimatePlanCost(const Plan& plan, const CostModel& costs) {
  // Each step also reads and writes its rows, which breaks ties in favor of fewer steps.
  double cost = 0;
  for (const Step& step : plan.steps) {
    cost += EstimateProductCost(step.matrix, costs).cost +
            static_cast<double>(step.matrix.rows.size() + step.matrix.columns.size());
  }
  return cost;
}

size_t GetHeapBytes(const Plan& plan) {
  size_t bytes = GetCapacityBytes(plan.steps);
  for (const Step& step : plan.steps) {
    bytes += GetCapacityBytes(step.matrix.rows) + GetCapacityBytes(step.matrix.columns);
    if (step.matrix.table) bytes += GetCapacityBytes(*step.matrix.table);
    if (!step.transform) continue;
    for (const auto* side : {&step.transform->inputs, &step.transform->outputs}) {
      bytes += GetCapacityBytes(side->slots) + GetCapacityBytes(side->first_points);
    }
  }
  return bytes;
}

absl::StatusOr<ShardPlan> MakeShardPlan(const PlanRequest& request, const CostModel& costs,
                                        const CancellationCheck& check_cancelled) {
  ASSIGN_OR_RETURN(const CodeFamily* family, CheckCode(request.code));
  if (request.input_indexes.empty()) return InvalidArgument("got no shards, expected at least 1");
  CancellationThrottle throttle(check_cancelled);
  ASSIGN_OR_RETURN(ShardPlan result, request.is_contribution()
                                         ? PlanContribution(*family, request)
                                         : PlanReconstruction(*family, request, costs, throttle));
  for (Step& step : result.plan.steps) {
    if (EstimateProductCost(step.matrix, costs).uses_transform) {
      step.transform = MakeTransform(step.matrix, costs);
    }
  }
  return result;
}

}  // namespace parityd
