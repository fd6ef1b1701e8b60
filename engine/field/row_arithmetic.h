#pragma once

#include <cstdint>
#include <span>

#include "engine/field/field.h"

namespace parityd {

namespace simd {
class RowKernel;
}  // namespace simd

// target ^= factor * source, on arrays of field elements that have the same size and do not
// overlap. Thread-safe.
void MultiplyAddRow(const Field& field, uint16_t factor, std::span<const uint16_t> source,
                    std::span<uint16_t> target);

// The fastest kernel whose MultiplyAdd and MultiplyShards pass a known-answer test. Aborts if not
// even the portable kernel passes, because no result could then be verified.
const simd::RowKernel& GetTestedKernel();

}  // namespace parityd
