#include "client/cli/io/thread_pool.h"

#include <algorithm>

namespace parityd::cli {

struct ThreadPool::Loop {
  size_t count;
  absl::FunctionRef<absl::Status(size_t)> step;
  size_t next = 0;
  size_t active_thread_count = 0;
  absl::Status status;
  std::condition_variable threads_finished;
};

ThreadPool::ThreadPool() {
  // At least 4 to overlap disk waits; above 16, memory bandwidth is the limit.
  const unsigned count = std::clamp(std::thread::hardware_concurrency(), 4U, 16U);
  for (unsigned i = 0; i < count; ++i) threads_.emplace_back([this] { RunWorker(); });
}

ThreadPool::~ThreadPool() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  loop_added_.notify_all();
}

absl::Status ThreadPool::ForEach(size_t count, absl::FunctionRef<absl::Status(size_t)> step) {
  if (count == 0) return absl::OkStatus();
  Loop loop = {count, step};
  std::unique_lock lock(mutex_);
  loops_.push_back(&loop);
  loop_added_.notify_all();
  while (loop.next < count) RunChunk(loop, lock);
  loop.threads_finished.wait(lock, [&] { return loop.active_thread_count == 0; });
  return loop.status;
}

void ThreadPool::RunWorker() {
  std::unique_lock lock(mutex_);
  while (true) {
    loop_added_.wait(lock, [&] { return stopping_ || !loops_.empty(); });
    if (stopping_) return;
    RunChunk(*loops_.front(), lock);
  }
}

void ThreadPool::RunChunk(Loop& loop, std::unique_lock<std::mutex>& lock) {
  constexpr size_t kChunksPerLoop = 64;
  const size_t begin = loop.next;
  const size_t end = std::min(loop.count, begin + loop.count / kChunksPerLoop + 1);
  loop.next = end;
  if (end == loop.count) std::erase(loops_, &loop);
  ++loop.active_thread_count;
  absl::Status status = loop.status;

  lock.unlock();
  for (size_t i = begin; i < end && status.ok(); ++i) status = loop.step(i);
  lock.lock();

  loop.status.Update(status);
  if (--loop.active_thread_count == 0) loop.threads_finished.notify_one();
}

}  // namespace parityd::cli
