#include "engine/planning/reconstruction.h"

#include <utility>

namespace parityd {
namespace {

void AppendParity(Indexes& shards, const Matrix& generator, const Indexes& parity) {
  for (const uint32_t row : parity) shards.push_back(generator.columns.size() + row);
}

Indexes GetSpareParity(const Matrix& generator, const ErasurePattern& pattern,
                       const Indexes& equations) {
  std::vector<bool> is_used(generator.rows.size());
  for (const uint32_t row : equations) is_used[row] = true;
  Indexes spares = pattern.input_parity;
  std::erase_if(spares, [&](uint32_t row) { return is_used[row]; });
  return spares;
}

// A plan with its rows assigned and no steps.
ShardPlan MakeEmptyPlan(const Matrix& generator, const ErasurePattern& pattern,
                        const Indexes& equations, const Indexes& spares, uint32_t scratch_count) {
  ShardPlan result{.output_indexes = pattern.output_data};
  result.input_indexes.reserve(pattern.input_data.size() + equations.size() + spares.size());
  result.input_indexes.append_range(pattern.input_data);
  AppendParity(result.input_indexes, generator, equations);
  AppendParity(result.input_indexes, generator, spares);
  AppendParity(result.output_indexes, generator, pattern.output_parity);
  result.plan = {.field = generator.field,
                 .input_count = static_cast<uint32_t>(result.input_indexes.size()),
                 .scratch_count = scratch_count,
                 .output_count = static_cast<uint32_t>(result.output_indexes.size()),
                 .check_count = static_cast<uint32_t>(spares.size())};
  return result;
}

bool AddStepUnlessEmpty(Plan& plan, Step step) {
  if (step.matrix.rows.empty() || step.matrix.columns.empty()) return false;
  plan.steps.push_back(std::move(step));
  return true;
}

void AppendRenumberedSteps(Plan& plan, std::vector<Step> steps, const auto& to_plan_row) {
  for (Step& step : steps) {
    step.source = to_plan_row(step.source);
    step.target = to_plan_row(step.target);
    step.addend = step.addend.transform(to_plan_row);
    plan.steps.push_back(std::move(step));
  }
}

}  // namespace

absl::StatusOr<Solution> SolveErasures(const Matrix& generator, const ErasurePattern& pattern,
                                       CancellationThrottle& throttle) {
  if (pattern.lost_data.empty()) return Solution{};
  if (generator.form == Matrix::Form::kCauchy) return SolveCauchy(generator, pattern);
  if (generator.form == Matrix::Form::kPower) return SolvePower(generator, pattern, throttle);
  return SolveTable(generator, pattern, throttle);
}

ShardPlan PlanBySyndromes(const Matrix& generator, const ErasurePattern& pattern,
                          Solution solution) {
  const Indexes spares = GetSpareParity(generator, pattern, solution.equations);
  const uint32_t data_count = pattern.input_data.size();
  const uint32_t equation_count = solution.equations.size();
  const bool encodes = !spares.empty() || !pattern.output_parity.empty();
  if (!encodes && pattern.output_data.empty()) {
    return MakeEmptyPlan(generator, pattern, solution.equations, {}, 0);
  }

  // Scratch holds the syndromes, the solver's rows, and the lost data that only encoding needs.
  // Without input data, the parity shards are their own syndromes.
  const uint32_t syndrome_count = data_count > 0 ? equation_count : 0;
  const uint32_t unrequested_count = solution.unknowns.size() - pattern.output_data.size();
  const uint32_t intermediate_count = encodes ? unrequested_count : 0;
  ShardPlan result =
      MakeEmptyPlan(generator, pattern, solution.equations, spares,
                    syndrome_count + solution.scratch_row_count + intermediate_count);
  Plan& plan = result.plan;
  const uint32_t syndrome_row = data_count > 0 ? plan.input_count : 0;
  AddStepUnlessEmpty(plan, {0, syndrome_row, data_count,
                            generator.Select(solution.equations, pattern.input_data)});

  const auto to_plan_row = [&](uint32_t row) {
    return row < equation_count ? syndrome_row + row
                                : plan.input_count + syndrome_count + (row - equation_count);
  };
  AppendRenumberedSteps(plan, std::move(solution.steps), to_plan_row);
  Step& last = solution.last_step;
  if (!encodes) {
    last.matrix.rows.erase(last.matrix.rows.begin(), last.matrix.rows.begin() + unrequested_count);
  }
  const uint32_t unknown_row = plan.first_output() - intermediate_count;
  last.source = to_plan_row(last.source);
  last.target = unknown_row;
  AddStepUnlessEmpty(plan, std::move(last));

  const auto encode = [&](const Indexes& parity, uint32_t target, std::optional<uint32_t> addend) {
    if (parity.empty()) return;
    const bool has_input_step =
        AddStepUnlessEmpty(plan, {0, target, addend, generator.Select(parity, pattern.input_data)});
    const bool has_unknown_step =
        AddStepUnlessEmpty(plan, {unknown_row, target, has_input_step ? target : addend,
                                  generator.Select(parity, solution.unknowns)});
    if (has_input_step || has_unknown_step) return;
    // Reached only for all-zero rows of a caller's matrix.
    plan.steps.push_back(
        {0, target, addend,
         Matrix::FromEntries(*plan.field, parity.size(), 1, std::vector<uint16_t>(parity.size()))});
  };
  encode(pattern.output_parity, plan.first_output() + pattern.output_data.size(), std::nullopt);
  encode(spares, plan.first_check(), data_count + equation_count);
  return result;
}

ShardPlan PrependSyndromeStep(const Matrix& generator, const Indexes& input_data,
                              ShardPlan syndrome_check) {
  Plan& check = syndrome_check.plan;
  const uint32_t data_count = input_data.size();
  ShardPlan result{{generator.field, data_count + check.input_count, check.scratch_count,
                    check.input_count, check.check_count},
                   input_data,
                   syndrome_check.input_indexes};
  result.input_indexes.append_range(result.output_indexes);
  Indexes parity = std::move(syndrome_check.input_indexes);
  for (uint32_t& index : parity) index -= generator.columns.size();
  Plan& plan = result.plan;
  plan.steps.push_back({0, plan.first_output(), data_count, generator.Select(parity, input_data)});
  AppendRenumberedSteps(plan, std::move(check.steps), [&](uint32_t row) {
    if (row < check.input_count) return plan.first_output() + row;
    if (row < check.first_check()) return plan.input_count + (row - check.input_count);
    return plan.first_check() + (row - check.first_check());
  });
  return result;
}

ShardPlan PlanByInterpolation(const Matrix& generator, const ErasurePattern& pattern) {
  const uint32_t k = generator.columns.size();
  Indexes equations = pattern.input_parity;
  equations.resize(pattern.lost_data.size());
  ShardPlan result = MakeEmptyPlan(generator, pattern, equations,
                                   GetSpareParity(generator, pattern, equations), 0);
  Plan& plan = result.plan;

  const auto multipliers = ComputeShardMultipliers(generator, pattern.lost_data, equations);
  const Indexes sources(result.input_indexes.begin(), result.input_indexes.begin() + k);
  const auto interpolate = [&](const Indexes& targets) {
    return MakeInterpolationMatrix(*plan.field, multipliers, sources, targets);
  };
  AddStepUnlessEmpty(plan,
                     {0, plan.first_output(), std::nullopt, interpolate(result.output_indexes)});
  AddStepUnlessEmpty(plan,
                     {0, plan.first_check(), k,
                      interpolate({result.input_indexes.begin() + k, result.input_indexes.end()})});
  return result;
}

}  // namespace parityd
