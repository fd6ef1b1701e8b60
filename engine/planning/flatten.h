#pragma once

#include "absl/status/statusor.h"
#include "engine/planning/cancellation.h"
#include "engine/planning/plan.h"

namespace parityd {

// In field multiplications: about 10 microseconds and 30 milliseconds.
inline constexpr double kTrivialFlattenWork = 1 << 13;
inline constexpr double kMaxFlattenWork = 1 << 26;

// The number of field multiplications in FlattenPlan(plan).
double EstimateFlattenWork(const Plan& plan);

// The equivalent plan with one matrix product from the inputs to the outputs and checks.
absl::StatusOr<Plan> FlattenPlan(const Plan& plan, CancellationThrottle& throttle);

}  // namespace parityd
