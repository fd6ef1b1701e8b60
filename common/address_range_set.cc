#include "common/address_range_set.h"

#include <algorithm>

namespace parityd {

void AddressRangeSet::Add(std::span<const uint8_t> shard, bool is_output) {
  const auto begin = reinterpret_cast<uintptr_t>(shard.data());
  if (!ranges_.empty() && ranges_.back().end == begin && ranges_.back().is_output == is_output) {
    ranges_.back().end += shard.size();
  } else {
    ranges_.push_back({begin, begin + shard.size(), is_output});
  }
}

absl::Status AddressRangeSet::CheckNoOutputOverlap() {
  std::ranges::sort(ranges_, {}, &Range::begin);
  uintptr_t max_end = 0;
  uintptr_t max_output_end = 0;
  for (const Range& range : ranges_) {
    if (range.begin < (range.is_output ? max_end : max_output_end)) {
      return absl::InvalidArgumentError(
          "an output shard overlaps another shard; expected disjoint memory ranges");
    }
    max_end = std::max(max_end, range.end);
    if (range.is_output) max_output_end = range.end;
  }
  return absl::OkStatus();
}

}  // namespace parityd
