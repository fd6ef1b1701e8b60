#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/field/row_kernel.h"

namespace parityd {

// Selects the strips that kernels prefetch. A computation accesses a short strip of each of many
// rows, a pattern that hardware prefetchers do not predict. A returned list is valid until the
// next call.
class Prefetcher {
 public:
  // The computation accesses the first strip of rows[order[0]], rows[order[1]], ..., then the
  // second strip of each, and so on. The spans must outlive their use.
  void Start(simd::RowList rows, std::span<const uint32_t> order, size_t row_bytes,
             size_t strip_bytes) {
    rows_ = rows;
    order_ = order;
    row_bytes_ = order.empty() ? 0 : row_bytes;
    strip_bytes_ = strip_bytes;
    // Shards at a power-of-two stride share cache sets, so a long distance evicts its own strips.
    max_distance_ = std::clamp<size_t>((32 << 10) / strip_bytes, 12, kMaxDistance);
    order_index_ = offset_ = distance_ = 0;
  }

  // Records that the next `count` strips are being accessed.
  void Advance(size_t count) {
    for (; distance_ < count; ++distance_) GetNextStrip();
    distance_ -= count;
  }

  // For a kernel call that accesses the next `count` strips. It already waits for memory, so it
  // prefetches more than count / 2 strips only to maintain the minimum distance.
  simd::RowList AdvanceAndTake(size_t count) {
    Advance(count);
    const size_t min_distance = std::max(kMinDistance, count);
    return TakeStrips(std::max(count / 2, min_distance - std::min(min_distance, distance_)));
  }

  // For a kernel call on cached data: up to `max_count` strips.
  simd::RowList TakeStrips(size_t max_count) {
    size_t count = 0;
    for (; count < max_count && distance_ < max_distance_ && offset_ < row_bytes_; ++distance_) {
      strips_[count++] = GetNextStrip();
    }
    return {strips_.data(), count};
  }

 private:
  static constexpr size_t kMinDistance = 8;
  static constexpr size_t kMaxDistance = 24;

  const uint8_t* GetNextStrip() {
    if (offset_ >= row_bytes_) return nullptr;
    const uint8_t* strip = rows_[order_[order_index_]] + offset_;
    if (++order_index_ == order_.size()) {
      order_index_ = 0;
      offset_ += strip_bytes_;
    }
    return strip;
  }

  simd::RowList rows_;
  std::span<const uint32_t> order_;
  size_t row_bytes_ = 0;
  size_t strip_bytes_ = 0;
  size_t max_distance_ = 0;
  size_t order_index_ = 0;  // With offset_, the next strip to prefetch.
  size_t offset_ = 0;
  size_t distance_ = 0;  // The number of strips prefetched and not yet accessed.
  std::array<const uint8_t*, kMaxDistance> strips_{};
};

}  // namespace parityd
