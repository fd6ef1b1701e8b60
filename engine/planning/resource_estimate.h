// Upper bounds on the heap use and the CPU time of the stages of planning.
#pragma once

#include <cstdint>

#include "engine/codes/code.h"
#include "engine/planning/erasure_pattern.h"

namespace parityd {

struct ResourceEstimate {
  ResourceEstimate& operator+=(const ResourceEstimate& other) {
    bytes += other.bytes;
    nanoseconds += other.nanoseconds;
    return *this;
  }
  bool is_slow() const { return nanoseconds > 20e6; }

  uint64_t bytes = 0;
  double nanoseconds = 0;  // On one core with AVX2.
};

// The index lists, weights and transforms, and one copy of the generator.
ResourceEstimate EstimateLinearPasses(const CodeSpec& code);
// SolveErasures.
ResourceEstimate EstimateSolver(const CodeFamily& family, const CodeSpec& code,
                                const ErasurePattern& pattern);
// FlattenPlan, within kMaxFlattenWork.
ResourceEstimate EstimateFlattening(const CodeSpec& code, const ErasurePattern& pattern);

}  // namespace parityd
