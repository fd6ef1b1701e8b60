#pragma once

#include <cstddef>

#include "engine/devices/device.h"

namespace parityd {

// Calls Tile::is_cancelled at the first poll, and then about every 100 microseconds of work.
class CancellationPoller {
 public:
  explicit CancellationPoller(const Tile& tile) : tile_(tile) {}

  // Returns cancelled(). `work_bytes` is the size of the work since the last poll, as the number of
  // multiply-adds times the bytes of each.
  bool Poll(size_t work_bytes) {
    work_bytes_ += work_bytes;
    if (work_bytes_ >= kIntervalBytes && !cancelled_) {
      work_bytes_ = 0;
      cancelled_ = tile_.is_cancelled && tile_.is_cancelled();
    }
    return cancelled_;
  }

  // Once true, it stays true.
  bool cancelled() const { return cancelled_; }

 private:
  static constexpr size_t kIntervalBytes = 4 * kMiB;

  const Tile& tile_;
  size_t work_bytes_ = kIntervalBytes;
  bool cancelled_ = false;
};

}  // namespace parityd
