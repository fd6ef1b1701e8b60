#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/clock.h"

namespace parityd {

// The client ID, priority, deadline and cancellation flag of one call.
struct CallContext {
  // CANCELLED or DEADLINE_EXCEEDED if the caller no longer waits for the result.
  absl::Status CheckActive(absl::Time now = absl::Now()) const {
    if (cancelled && *cancelled) return absl::CancelledError("the call was cancelled");
    if (now < deadline) return absl::OkStatus();
    return absl::DeadlineExceededError("the deadline expired before the job finished");
  }
  // Makes a CallContext usable as a CancellationCheck.
  absl::Status operator()() const { return CheckActive(); }

  absl::Time deadline = absl::InfiniteFuture();
  std::shared_ptr<const std::atomic<bool>> cancelled;
  // The submitting thread may run a small job itself, which is faster than waking another thread.
  bool allow_inline_execution = false;
  uint64_t client_id = 0;  // Calls with equal IDs divide one fair share.
  bool background = false;
  // The memory that a unary call holds for this request. 0 for a stream, which cannot be rejected.
  uint64_t message_bytes = 0;
};

}  // namespace parityd
