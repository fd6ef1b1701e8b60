// A thread pool for parallel loops.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace parityd::cli {

// Thread-safe: several loops may run concurrently, and the oldest is served first.
class ThreadPool {
 public:
  ThreadPool();
  ~ThreadPool();

  // Runs step(0) to step(count - 1) in any order. After an error, the remaining steps may be
  // skipped.
  absl::Status ForEach(size_t count, absl::FunctionRef<absl::Status(size_t)> step);

 private:
  struct Loop;

  void RunWorker();
  void RunChunk(Loop& loop, std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable loop_added_;
  std::deque<Loop*> loops_;  // Loops with unstarted steps.
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace parityd::cli
