#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "absl/time/clock.h"
#include "server/memory/budget.h"

namespace parityd {

// Recent reads, from which the next are estimated: gRPC reports neither the size nor the progress
// of a message until it has all of it. Thread-safe.
class ReadHistory {
 public:
  // A large size decays over many small ones. Keys may share a slot.
  void RecordRead(uint64_t key, uint64_t bytes) {
    std::atomic<uint32_t>& slot = sizes_[key % sizes_.size()];
    const uint32_t previous = slot;
    const auto next =
        static_cast<uint32_t>(std::max<uint64_t>({bytes, previous - previous / 32, 1}));
    if (next != previous) slot = next;
    if (bytes > kSmallCallBytes) last_large_read_nanos_ = absl::GetCurrentTimeNanos();
  }

  // 0 if `key` has had no read.
  uint64_t GetRecentSize(uint64_t key) const { return sizes_[key % sizes_.size()]; }
  absl::Time GetLastLargeReadTime() const { return absl::FromUnixNanos(last_large_read_nanos_); }

 private:
  std::array<std::atomic<uint32_t>, 16384> sizes_{};
  std::atomic<int64_t> last_large_read_nanos_ = 0;
};

}  // namespace parityd
