#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "server/devices/write_fence.h"

namespace parityd {

// Detects hung batches on one device, and owns the threads that call its driver. A driver call
// cannot be interrupted, so the thread of a hung batch is detached and replaced. Thread-safe.
class Watchdog {
 public:
  // Runs on the watchdog's thread, after it has closed the batch's fence.
  using HangHandler = std::move_only_function<void(absl::Duration timeout, bool was_writing)>;

  // A batch has hung when it makes no progress for `base_timeout` plus the allowances of all the
  // batches in flight. An infinite `base_timeout` disables the watchdog.
  explicit Watchdog(absl::Duration base_timeout);

  // Runs `loop` on a new thread, and again on each replacement for that thread.
  void StartThread(std::function<void()> loop);

  // Watches the batch that the calling thread runs until Unwatch or `on_hang`. Unless the watchdog
  // is disabled, that thread must come from StartThread.
  void Watch(std::shared_ptr<WriteFence> fence, absl::Duration allowance, HangHandler on_hang);
  void Unwatch();

  // Joins all threads. No batch may be in flight, and every loop must be about to return.
  void Join();

 private:
  struct WatchedBatch {
    std::shared_ptr<WriteFence> fence;
    absl::Duration allowance;
    HangHandler on_hang;
    absl::Duration timeout;
    absl::Duration elapsed;
  };
  struct Thread {
    std::function<void()> loop;
    std::jthread thread;
  };

  void RunTimer(const std::stop_token& stop);
  // These require mutex_.
  void AddThread(std::function<void()> loop);
  std::vector<std::move_only_function<void()>> AbandonHungBatches(absl::Duration tick);

  const absl::Duration base_timeout_;
  std::mutex mutex_;
  std::map<std::thread::id, WatchedBatch> batches_;
  std::map<std::thread::id, Thread> threads_;
  std::jthread timer_;
};

}  // namespace parityd
