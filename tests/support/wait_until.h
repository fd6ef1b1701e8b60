#pragma once

#include "absl/time/clock.h"

namespace parityd::testing {

// Polls until `condition()` is true. Returns false after a timeout of 2 minutes.
template <typename Condition>
bool WaitUntil(Condition condition) {
  const absl::Time deadline = absl::Now() + absl::Minutes(2);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(1));
  }
  return true;
}

}  // namespace parityd::testing
