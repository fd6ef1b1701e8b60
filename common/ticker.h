#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/time/time.h"

namespace parityd {

// A thread that runs `tick` again and again, with `pause` before each time, until it is destroyed.
inline std::jthread StartTicker(absl::Duration pause, std::function<void()> tick) {
  return std::jthread([pause, tick = std::move(tick)](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, absl::ToChronoNanoseconds(pause),
                             [&] { return stop.stop_requested(); })) {
      tick();
    }
  });
}

}  // namespace parityd
