#include "engine/planning/erasure_pattern.h"

#include <numeric>

namespace parityd {

Indexes MakeIndexRange(uint32_t first, size_t count) {
  Indexes indexes(count);
  std::ranges::iota(indexes, first);
  return indexes;
}

ErasurePattern::ErasurePattern(uint32_t k, std::span<const uint32_t> input_indexes,
                               std::span<const uint32_t> output_indexes) {
  std::vector<bool> is_listed(k);
  const auto partition = [&](std::span<const uint32_t> indexes, Indexes& data, Indexes& parity) {
    for (const uint32_t index : indexes) {
      if (index < k) {
        is_listed[index] = true;
        data.push_back(index);
      } else {
        parity.push_back(index - k);
      }
    }
  };
  partition(input_indexes, input_data, input_parity);
  partition(output_indexes, output_data, output_parity);
  for (uint32_t index = 0; index < k; ++index) {
    if (!is_listed[index]) lost_data.push_back(index);
  }
  lost_data.append_range(output_data);
}

}  // namespace parityd
