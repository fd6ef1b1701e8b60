#include "client/library/completion_threads.h"

#include "common/rpc/completion.h"

namespace parityd::internal {

CompletionThreads::CompletionThreads(int thread_count) {
  for (int i = 0; i < thread_count; ++i) threads_.emplace_back([this] { RunCompletions(queue_); });
}

CompletionThreads::~CompletionThreads() {
  std::unique_lock lock(mutex_);
  resume_time_ = {};
  state_changed_.notify_all();
  state_changed_.wait(lock, [&] { return reference_count_ == 0 && suspended_count_ == 0; });
  lock.unlock();
  queue_.Shutdown();
}

std::shared_ptr<grpc::CompletionQueue> CompletionThreads::AcquireQueue() {
  std::unique_lock lock(mutex_);
  ++reference_count_;
  last_acquire_time_ = Clock::now();
  resume_time_ = {};
  state_changed_.notify_all();
  lock.unlock();
  return {&queue_, [this](grpc::CompletionQueue*) {
            const std::lock_guard release_lock(mutex_);
            if (--reference_count_ == 0) state_changed_.notify_all();
          }};
}

void CompletionThreads::YieldPolling() {
  constexpr std::chrono::milliseconds kSuspendDuration(20);
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  // After recent use, the threads would probably have to be woken again immediately.
  if (reference_count_ > 0 || now < last_acquire_time_ + kSuspendDuration) return;
  resume_time_ = now + kSuspendDuration;
  for (; suspended_count_ < threads_.size(); ++suspended_count_) {
    PostCallback(queue_, [this](bool) { SuspendThread(); });
  }
}

void CompletionThreads::SuspendThread() {
  std::unique_lock lock(mutex_);
  while (Clock::now() < resume_time_) {
    const Clock::time_point resume_time = resume_time_;
    state_changed_.wait_until(lock, resume_time);
  }
  if (--suspended_count_ == 0) state_changed_.notify_all();
}

}  // namespace parityd::internal
