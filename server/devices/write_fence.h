#pragma once

#include <atomic>
#include <span>

#include "engine/devices/device.h"

namespace parityd {

// Resolves the race between a batch's thread and the watchdog: a batch that is abandoned between
// writes never writes again. Thread-safe.
class WriteFence final : public OutputWriteGuard {
 public:
  enum class State { kOpen, kWriting, kClosed };

  absl::Status AllowWrites(std::span<const DigestReport> /*reports*/) override {
    progressed_ = true;
    return Transition(State::kOpen, State::kWriting)
               ? absl::OkStatus()
               : absl::AbortedError("the watchdog abandoned the batch");
  }
  void FinishWrites(std::span<const DigestReport> /*reports*/) override {
    Transition(State::kWriting, State::kOpen);
  }

  // Returns the previous state. The first caller decides the outcome of the batch.
  State Close() { return state_.exchange(State::kClosed); }

  // Returns whether AllowWrites was called since the previous call.
  bool TakeProgress() { return progressed_.exchange(false); }

 private:
  bool Transition(State from, State to) { return state_.compare_exchange_strong(from, to); }

  std::atomic<State> state_ = State::kOpen;
  std::atomic<bool> progressed_ = false;
};

}  // namespace parityd
