#include "common/shard_overlap.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "common/address_range_set.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

struct OverlapChecker {
  // The bytes from the lowest to the highest address of `starts`' shards.
  size_t GetSpan(std::span<const uint8_t* const> starts) const {
    const auto [lowest, highest] = std::ranges::minmax(starts);
    return reinterpret_cast<uintptr_t>(highest) - reinterpret_cast<uintptr_t>(lowest) + shard_bytes;
  }

  // For equal strides: whether the shards lie in disjoint arrays, such as one for data and one for
  // parity, that each hold one stripe after another.
  bool AreArraysStripeMajor() const {
    const size_t stride = outputs.stripe_stride;
    std::vector<const uint8_t*> starts(std::from_range, inputs.starts);
    starts.append_range(outputs.starts);
    std::ranges::sort(starts);
    const auto share_array = [&](const uint8_t* start, const uint8_t* next) {
      return next < start + (stripe_count - 1) * stride + shard_bytes;
    };
    return std::ranges::all_of(starts | std::views::chunk_by(share_array),
                               [&](const auto& array) { return GetSpan(array) <= stride; });
  }

  // Whether stripes that have no overlap within themselves are disjoint because they lie one after
  // another, or because the shards do.
  bool IsLayoutRegular() const {
    const size_t stride = outputs.stripe_stride;
    if (inputs.stripe_stride == stride && AreArraysStripeMajor()) return true;
    if (stride < shard_bytes) return false;
    const size_t last_stripe = stripe_count - 1;
    AddressRangeSet extents;
    for (const uint8_t* start : inputs.starts) {
      extents.AddInput({start, last_stripe * inputs.stripe_stride + shard_bytes});
    }
    if (const size_t span = GetSpan(outputs.starts); span <= stride) {
      extents.AddOutput({std::ranges::min(outputs.starts), last_stripe * stride + span});
    } else {
      for (const uint8_t* start : outputs.starts) {
        extents.AddOutput({start, last_stripe * stride + shard_bytes});
      }
    }
    return extents.CheckNoOutputOverlap().ok();
  }

  absl::Status CheckFirstStripes(size_t count) const {
    AddressRangeSet ranges;
    for (size_t stripe = 0; stripe < count; ++stripe) {
      for (const uint8_t* start : inputs.starts) {
        ranges.AddInput({start + stripe * inputs.stripe_stride, shard_bytes});
      }
      for (const uint8_t* start : outputs.starts) {
        ranges.AddOutput({start + stripe * outputs.stripe_stride, shard_bytes});
      }
    }
    return ranges.CheckNoOutputOverlap();
  }

  StridedShards inputs;
  StridedShards outputs;
  size_t shard_bytes;
  size_t stripe_count;
};

}  // namespace

absl::Status CheckNoShardOverlap(const StridedShards& inputs, const StridedShards& outputs,
                                 size_t shard_bytes, size_t stripe_count) {
  constexpr size_t kMaxEnumeratedShards = size_t{1} << 18;
  if (outputs.starts.empty()) return absl::OkStatus();
  const OverlapChecker checker{inputs, outputs, shard_bytes, stripe_count};
  RETURN_IF_ERROR(checker.CheckFirstStripes(1));
  if (stripe_count == 1 || checker.IsLayoutRegular()) return absl::OkStatus();
  const size_t max_count = kMaxEnumeratedShards / (inputs.starts.size() + outputs.starts.size());
  RETURN_IF_ERROR(checker.CheckFirstStripes(std::min(stripe_count, max_count)));
  if (stripe_count <= max_count) return absl::OkStatus();
  return InvalidArgument(
      "stripe_count is %d, expected at most %d for a layout whose stripes interleave and may "
      "overlap",
      stripe_count, max_count);
}

}  // namespace parityd
