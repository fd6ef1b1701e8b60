#pragma once

#include <optional>

#include "engine/planning/plan.h"

namespace parityd {

// The cheapest transform that multiplies by `matrix`, if there is one.
std::optional<Transform> MakeTransform(const Matrix& matrix, const CostModel& costs);

// The cost of multiplying one column by `matrix`, with a transform if that is cheaper.
struct CostEstimate {
  double cost = 0;
  bool uses_transform = false;
};
CostEstimate EstimateProductCost(const Matrix& matrix, const CostModel& costs);

}  // namespace parityd
