#include "client/library/worker_pool.h"

#include <algorithm>
#include <utility>

#include "common/host_resources.h"

namespace parityd::internal {

void WorkerPool::Broadcast(size_t max_thread_count, const std::function<void()>& task) {
  constexpr int kMaxThreadCount = 16;  // Enough to saturate a socket's memory bandwidth.
  std::unique_lock lock(mutex_);
  if (threads_.empty()) {
    for (int i = std::min<int>(GetUsableCpuCount(), kMaxThreadCount); i > 0; --i) {
      threads_.emplace_back([this](const std::stop_token& stop) { RunTasks(stop); });
    }
  }
  const size_t thread_count = std::min(max_thread_count, threads_.size());
  tasks_.insert(tasks_.end(), thread_count, task);
  lock.unlock();
  for (size_t i = 0; i < thread_count; ++i) has_tasks_.notify_one();
}

void WorkerPool::RunTasks(const std::stop_token& stop) {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (!has_tasks_.wait(lock, stop, [&] { return !tasks_.empty(); })) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace parityd::internal
