#include "server/devices/watchdog.h"

#include <algorithm>
#include <condition_variable>
#include <utility>

namespace parityd {

Watchdog::Watchdog(absl::Duration base_timeout) : base_timeout_(base_timeout) {
  if (base_timeout == absl::InfiniteDuration()) return;
  timer_ = std::jthread([this](const std::stop_token& stop) { RunTimer(stop); });
}

void Watchdog::StartThread(std::function<void()> loop) {
  const std::lock_guard lock(mutex_);
  AddThread(std::move(loop));
}

void Watchdog::AddThread(std::function<void()> loop) {
  std::jthread thread(loop);
  const std::thread::id id = thread.get_id();
  threads_.emplace(id, Thread{std::move(loop), std::move(thread)});
}

void Watchdog::Watch(std::shared_ptr<WriteFence> fence, absl::Duration allowance,
                     HangHandler on_hang) {
  if (base_timeout_ == absl::InfiniteDuration()) return;
  const std::lock_guard lock(mutex_);
  batches_[std::this_thread::get_id()] = {std::move(fence), allowance, std::move(on_hang)};
  absl::Duration timeout = base_timeout_;
  for (const auto& [thread, batch] : batches_) timeout += batch.allowance;
  // The next pass of an earlier batch may have to wait for this one.
  for (auto& [thread, batch] : batches_) batch.timeout = std::max(batch.timeout, timeout);
}

void Watchdog::Unwatch() {
  if (base_timeout_ == absl::InfiniteDuration()) return;
  const std::lock_guard lock(mutex_);
  batches_.erase(std::this_thread::get_id());
}

void Watchdog::Join() {
  timer_ = {};
  threads_.clear();
}

// Counts ticks instead of reading a clock, so that suspending the process causes no timeout.
void Watchdog::RunTimer(const std::stop_token& stop) {
  const absl::Duration tick = std::min(base_timeout_ / 8, absl::Milliseconds(100));
  std::condition_variable_any sleep;
  for (;;) {
    std::unique_lock lock(mutex_);
    sleep.wait_for(lock, stop, absl::ToChronoNanoseconds(tick), [] { return false; });
    if (stop.stop_requested()) return;
    auto handlers = AbandonHungBatches(tick);
    lock.unlock();
    for (auto& handler : handlers) handler();
  }
}

std::vector<std::move_only_function<void()>> Watchdog::AbandonHungBatches(absl::Duration tick) {
  std::vector<std::move_only_function<void()>> handlers;
  for (auto next = batches_.begin(); next != batches_.end();) {
    auto& [thread_id, batch] = *next++;
    batch.elapsed = batch.fence->TakeProgress() ? tick : batch.elapsed + tick;
    if (batch.elapsed <= batch.timeout) continue;
    const WriteFence::State state = batch.fence->Close();
    if (state == WriteFence::State::kClosed) continue;

    auto hung_thread = threads_.extract(thread_id);
    hung_thread.mapped().thread.detach();
    AddThread(std::move(hung_thread.mapped().loop));
    handlers.emplace_back([hung = std::move(batch), state]() mutable {
      hung.on_hang(hung.timeout, state == WriteFence::State::kWriting);
    });
    batches_.erase(hung_thread.key());
  }
  return handlers;
}

}  // namespace parityd
