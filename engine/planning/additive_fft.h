// The additive FFT in a Cantor basis on the host, for a few symbols per slot. Transform in
// plan.h defines the butterflies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/field/field.h"

namespace parityd {

// `slots` holds a power-of-two number of slots of `width` elements each, for the consecutive points
// from `first_point`, which is a multiple of that number.
void TransformToCoefficients(const Field& field, uint32_t first_point, size_t width,
                             std::span<uint16_t> slots);
void TransformToValues(const Field& field, uint32_t first_point, size_t width,
                       std::span<uint16_t> slots);

}  // namespace parityd
