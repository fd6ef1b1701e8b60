#include "engine/planning/flatten.h"

#include <algorithm>
#include <utility>

#include "common/status_macros.h"
#include "engine/planning/pull_back.h"

namespace parityd {

double EstimateFlattenWork(const Plan& plan) {
  size_t entry_count = 0;
  for (const Step& step : plan.steps) {
    entry_count += step.matrix.rows.size() * step.matrix.columns.size();
  }
  return static_cast<double>(entry_count) * (plan.output_count + plan.check_count);
}

absl::StatusOr<Plan> FlattenPlan(const Plan& plan, CancellationThrottle& throttle) {
  constexpr uint32_t kResultsPerPass = 8;
  const size_t result_count = plan.output_count + plan.check_count;
  std::vector<uint16_t> entries;
  entries.reserve(result_count * plan.input_count);
  for (uint32_t first = plan.first_output(); first < plan.row_count(); first += kResultsPerPass) {
    RowWeights weights(std::min(kResultsPerPass, plan.row_count() - first), plan.row_count());
    for (size_t i = 0; i < weights.size(); ++i) weights[i][first + i] = 1;
    RETURN_IF_ERROR(PullBackToInputs(plan, 0, weights, throttle));
    for (size_t i = 0; i < weights.size(); ++i)
      entries.append_range(weights[i].first(plan.input_count));
  }
  Plan flat{plan.field, plan.input_count, 0, plan.output_count, plan.check_count};
  flat.steps.push_back({.target = plan.input_count,
                        .matrix = Matrix::FromEntries(*plan.field, result_count, plan.input_count,
                                                      std::move(entries))});
  return flat;
}

}  // namespace parityd
