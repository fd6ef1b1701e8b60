#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/codes/code.h"
#include "engine/planning/cancellation.h"
#include "engine/planning/erasure_pattern.h"

namespace parityd {

// Returns a small, sorted subset of `available` that determines the `requested` shards, or
// FAILED_PRECONDITION. `available` is in order of preference. The indexes of each list are in range
// and distinct.
absl::StatusOr<Indexes> ChooseShards(const CodeSpec& code, const Indexes& available,
                                     const Indexes& requested,
                                     const CancellationCheck& check_cancelled = NeverCancel);

// An upper bound on the peak heap use of ChooseShards. Like IsSlowToChoose, it takes time
// near-linear in the size of its arguments.
uint64_t EstimateChooseShardsBytes(const CodeSpec& code, const Indexes& available,
                                   const Indexes& requested);

// Whether ChooseShards may take more than about 20 ms.
bool IsSlowToChoose(const CodeSpec& code, const Indexes& available, const Indexes& requested);

}  // namespace parityd
