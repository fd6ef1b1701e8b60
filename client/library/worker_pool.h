#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace parityd::internal {

// Threads that copy shards and compute CRCs. They start with the first task. Thread-safe.
class WorkerPool {
 public:
  // Runs `task` concurrently on up to `max_thread_count` threads, after all earlier tasks started.
  void Broadcast(size_t max_thread_count, const std::function<void()>& task);

 private:
  void RunTasks(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any has_tasks_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace parityd::internal
