#pragma once

#include <algorithm>
#include <random>

#include "tests/support/stripes.h"

namespace parityd::testing {

// A random pattern with min(k, m) lost data shards and k input shards. Both lists are sorted.
struct DataLoss {
  DataLoss(uint32_t k, uint32_t m, std::mt19937_64& random)
      : lost(SampleIndexes(random, k, std::min(k, m))), input_indexes(GetComplement(k, lost)) {
    for (const uint32_t parity : SampleIndexes(random, m, lost.size()))
      input_indexes.push_back(k + parity);
    std::ranges::sort(lost);
    std::ranges::sort(input_indexes);
  }

  Indexes lost;
  Indexes input_indexes;
};

}  // namespace parityd::testing
