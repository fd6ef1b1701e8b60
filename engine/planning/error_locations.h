#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "engine/field/matrix.h"
#include "engine/planning/cancellation.h"
#include "engine/planning/erasure_pattern.h"

namespace parityd {

// Decodes one column of a stripe of an MDS code, and returns those of `indexes` whose
// `symbols` are in error. `max_error_count` is at most half of the number of spare shards, and
// DATA_LOSS means that there are more errors. With more errors a wrong answer is also possible, so
// confirm it by reconstructing without those shards.
absl::StatusOr<Indexes> FindErrorLocations(const Matrix& generator, const Indexes& indexes,
                                           std::span<const uint16_t> symbols,
                                           size_t max_error_count, CancellationThrottle& throttle);

}  // namespace parityd
