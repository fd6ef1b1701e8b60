#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/scheduling/fair_queue.h"

namespace parityd {

// Threads for host work that is too slow for a gRPC thread or a dispatch thread. Thread-safe. The
// destructor finishes all submitted tasks.
class FairThreadPool {
 public:
  using Task = std::move_only_function<void()>;

  explicit FairThreadPool(int thread_count) : FairThreadPool(thread_count, thread_count) {}
  FairThreadPool(int thread_count, int max_threads_per_flow)
      : max_threads_per_flow_(max_threads_per_flow) {
    for (int i = 0; i < thread_count; ++i) {
      threads_.emplace_back([this](const std::stop_token& stop) { RunTasks(stop); });
    }
  }

  // Flows are served round-robin, and each flow's tasks start in order.
  void Submit(const CallContext& context, Task task) {
    const std::lock_guard lock(mutex_);
    queue_.Push(GetFlow(context), {GetFlow(context), std::move(task)});
    task_available_.notify_one();
  }

 private:
  using FlowTask = std::pair<Flow, Task>;

  void RunTasks(const std::stop_token& stop) {
    const auto is_runnable = [&](const FlowTask& task) {
      const auto running = running_counts_.find(task.first);
      return running == running_counts_.end() || running->second < max_threads_per_flow_;
    };
    std::optional<FlowTask> next;
    const auto pop_task = [&] {
      if (!next) next = queue_.PopFirstIf(is_runnable, [](const FlowTask&) { return 1; });
      return next.has_value();
    };
    std::unique_lock lock(mutex_);
    while (task_available_.wait(lock, stop, pop_task)) {
      const Flow flow = next->first;
      ++running_counts_[flow];
      lock.unlock();
      next->second();
      next.reset();
      lock.lock();
      if (--running_counts_[flow] == 0) running_counts_.erase(flow);
    }
  }

  const int max_threads_per_flow_;
  std::mutex mutex_;
  std::condition_variable_any task_available_;
  FairQueue<FlowTask> queue_;
  absl::flat_hash_map<Flow, int> running_counts_;
  std::vector<std::jthread> threads_;
};

}  // namespace parityd
