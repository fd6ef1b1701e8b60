#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/field/matrix.h"
#include "engine/planning/cancellation.h"
#include "engine/planning/erasure_pattern.h"

namespace parityd {

// FindErrorLocations for an MDS generator of any form; nullopt means too many errors. The time is
// exponential in min(k, m), which is at most 5 where isal-vandermonde8 is MDS.
absl::StatusOr<std::optional<Indexes>> SearchErrorLocations(const Matrix& generator,
                                                            const Indexes& indexes,
                                                            std::span<const uint16_t> symbols,
                                                            size_t max_error_count,
                                                            CancellationThrottle& throttle);

}  // namespace parityd
