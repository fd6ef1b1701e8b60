#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>

namespace parityd {

// The host memory that a device can copy from and to directly. Thread-safe.
class PinnedRanges {
 public:
  void Add(std::span<const uint8_t> range) {
    const std::lock_guard lock(mutex_);
    by_end_[range.data() + range.size()] = range.data();
  }

  void Remove(std::span<const uint8_t> range) {
    const std::lock_guard lock(mutex_);
    by_end_.erase(range.data() + range.size());
  }

  // The end of the range that contains all of `bytes`, or null.
  const uint8_t* FindRangeEnd(std::span<const uint8_t> bytes) const {
    const std::lock_guard lock(mutex_);
    const auto range = by_end_.lower_bound(bytes.data() + bytes.size());
    return range != by_end_.end() && range->second <= bytes.data() ? range->first : nullptr;
  }

 private:
  mutable std::mutex mutex_;
  std::map<const uint8_t*, const uint8_t*> by_end_;
};

}  // namespace parityd
