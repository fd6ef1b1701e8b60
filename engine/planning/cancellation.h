#pragma once

#include <cstddef>
#include <functional>

#include "absl/status/status.h"

namespace parityd {

// Polled by long computations, which stop and return its first error.
using CancellationCheck = std::function<absl::Status()>;

inline absl::Status NeverCancel() { return absl::OkStatus(); }

// Limits the calls to a CancellationCheck from an inner loop to about one per millisecond.
class CancellationThrottle {
 public:
  // `check` must outlive this object.
  explicit CancellationThrottle(const CancellationCheck& check) : check_(check) {}
  explicit CancellationThrottle(CancellationCheck&&) = delete;

  // Records work on `element_count` field elements. The first call always runs the check.
  absl::Status Poll(size_t element_count) {
    pending_elements_ += element_count + kCallOverheadElements;
    if (pending_elements_ < kElementsPerCheck) return absl::OkStatus();
    pending_elements_ = 0;
    return check_();
  }

 private:
  static constexpr size_t kElementsPerCheck = 1 << 18;
  static constexpr size_t kCallOverheadElements = 32;

  const CancellationCheck& check_;
  size_t pending_elements_ = kElementsPerCheck;
};

}  // namespace parityd
