// Turns SIGINT and SIGTERM into cancellation.
#pragma once

#include <array>
#include <csignal>
#include <stop_token>

#include "absl/status/status.h"

namespace parityd::cli {

// Catches the signals during its lifetime. Instances may be nested on one thread.
class InterruptCatcher {
 public:
  InterruptCatcher();
  ~InterruptCatcher();

  // CANCELLED if a signal was caught. It then also requests a stop on the interrupt token, which is
  // not async-signal-safe. Thread-safe.
  absl::Status CheckNotInterrupted() const;

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM};
  std::array<struct sigaction, kSignals.size()> previous_actions_ = {};
};

// Cancels RPCs when a signal is caught.
std::stop_token GetInterruptToken();

}  // namespace parityd::cli
