// Products with the Vandermonde matrix of a list of distinct points, and with its transpose.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/field/field.h"
#include "engine/planning/cancellation.h"

namespace parityd {

// Returns the polynomial's value at each point. `coefficients` starts with degree 0.
absl::StatusOr<std::vector<uint16_t>> EvaluatePolynomial(const Field& field,
                                                         std::span<const uint16_t> coefficients,
                                                         std::span<const uint16_t> points,
                                                         CancellationThrottle& throttle);

// Returns the sum of weights[i] * points[i]^degree for each degree below `count`.
absl::StatusOr<std::vector<uint16_t>> ComputePowerSums(const Field& field,
                                                       std::span<const uint16_t> weights,
                                                       std::span<const uint16_t> points,
                                                       size_t count,
                                                       CancellationThrottle& throttle);

}  // namespace parityd
