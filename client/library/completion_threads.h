#pragma once

#include <grpcpp/completion_queue.h>

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace parityd::internal {

// A completion queue and the threads that run its callbacks. Thread-safe.
class CompletionThreads {
 public:
  explicit CompletionThreads(int thread_count);
  // Waits until every pointer from AcquireQueue has been released.
  ~CompletionThreads();

  // The threads serve the queue until the pointer is released.
  std::shared_ptr<grpc::CompletionQueue> AcquireQueue();

  // For a caller that is about to wait on its own queue. gRPC elects one of the waiting threads to
  // poll all sockets, and if that is one of these, every response costs a second wake-up. So while
  // the queue is unused, this suspends the threads for a short time. They then resume, because
  // idle connections must be polled too.
  void YieldPolling();

 private:
  using Clock = std::chrono::steady_clock;

  void SuspendThread();

  grpc::CompletionQueue queue_;
  std::mutex mutex_;
  std::condition_variable state_changed_;
  size_t reference_count_ = 0;
  size_t suspended_count_ = 0;  // Includes threads that have yet to suspend.
  Clock::time_point last_acquire_time_;
  Clock::time_point resume_time_;
  std::vector<std::jthread> threads_;
};

}  // namespace parityd::internal
