#include "client/cli/io/interrupts.h"

#include <atomic>

namespace parityd::cli {
namespace {

std::atomic<bool> signal_caught = false;
std::stop_source cancellation;

}  // namespace

InterruptCatcher::InterruptCatcher() {
  struct sigaction action = {};
  action.sa_handler = [](int) { signal_caught = true; };
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    // A shell starts background jobs with SIGINT ignored; preserve that.
    sigaction(kSignals[i], nullptr, &previous_actions_[i]);
    if (previous_actions_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &action, nullptr);
  }
}

InterruptCatcher::~InterruptCatcher() {
  for (size_t i = 0; i < kSignals.size(); ++i)
    sigaction(kSignals[i], &previous_actions_[i], nullptr);
}

absl::Status InterruptCatcher::CheckNotInterrupted() const {
  if (!signal_caught) return absl::OkStatus();
  cancellation.request_stop();
  return absl::CancelledError("interrupted");
}

std::stop_token GetInterruptToken() { return cancellation.get_token(); }

}  // namespace parityd::cli
