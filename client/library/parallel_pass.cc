#include "client/library/parallel_pass.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "absl/synchronization/notification.h"
#include "common/arithmetic.h"

namespace parityd::internal {
namespace {

// A read is kept on one thread for longer than a copy: that thread then sends the cached bytes.
constexpr size_t kCopyCostPerByte = 8;
constexpr size_t kMaxInlineCost = 6 * kMiB;
constexpr size_t kStepCost = 2 * kMiB;

}  // namespace

void ParallelPass::Add(Kind kind, size_t item_count, size_t item_bytes,
                       const ProcessRange& process) {
  const size_t item_cost = item_bytes * (kind == Kind::kCopy ? kCopyCostPerByte : 1);
  if (item_cost == 0) return;
  const size_t step_size = DivideUp(kStepCost, item_cost);
  for (size_t first = 0; first < item_count; first += step_size) {
    steps_.push_back({process, first, std::min(first + step_size, item_count)});
  }
  cost_ += item_count * item_cost;
}

void ParallelPass::Start(WorkerPool& workers, std::function<void()> done) && {
  if (cost_ <= kMaxInlineCost) {
    for (const auto& [process, first, end] : steps_) process(first, end);
    return done();
  }
  struct Progress {
    const std::vector<Step> steps;
    std::function<void()> done;
    std::atomic<size_t> next_step = 0;
    std::atomic<size_t> finished_count = 0;
  };
  const std::shared_ptr<Progress> progress(new Progress{std::move(steps_), std::move(done)});
  workers.Broadcast(std::min(progress->steps.size(), cost_ / kStepCost), [progress] {
    const std::vector<Step>& steps = progress->steps;
    for (size_t i = progress->next_step++; i < steps.size(); i = progress->next_step++) {
      steps[i].process(steps[i].first, steps[i].end);
      if (++progress->finished_count == steps.size()) std::exchange(progress->done, nullptr)();
    }
  });
}

void ParallelPass::RunAndWait(WorkerPool& workers) && {
  absl::Notification finished;
  std::move(*this).Start(workers, [&] { finished.Notify(); });
  finished.WaitForNotification();
}

}  // namespace parityd::internal
