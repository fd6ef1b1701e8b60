#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/field/matrix.h"

namespace parityd {

std::vector<uint16_t> GetPoints(std::span<const ScaledPoint> scaled_points);

// For each z in `points`, returns the product of (z ^ a) over `zeros` divided by the product of
// (z ^ b) over `poles`, omitting factors that are 0. Takes O(n log n) time for points below n.
std::vector<uint16_t> ComputeProductRatios(const Field& field, std::span<const uint16_t> zeros,
                                           std::span<const uint16_t> poles,
                                           std::span<const uint16_t> points);

}  // namespace parityd
