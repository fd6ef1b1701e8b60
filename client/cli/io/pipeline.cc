#include "client/cli/io/pipeline.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/io/interrupts.h"
#include "client/cli/io/progress.h"
#include "client/cli/output.h"
#include "common/arithmetic.h"

namespace parityd::cli {
namespace {

// For all workers together. The rest of parityctl's 256 MiB is for shard names and for gRPC, which
// copies shards that are in private memory.
constexpr uint64_t kSharedMemoryBudget = 120 * kMiB;
constexpr uint64_t kPrivateMemoryBudget = 64 * kMiB;

// Each worker processes one window at a time in its own buffer.
struct WindowWorkerLayout {
  uint64_t worker_count;
  uint64_t window_width;  // Bytes of each shard.
  uint64_t buffer_bytes;
};

WindowWorkerLayout PlanWorkers(const StripeDimensions& stripe, uint64_t budget) {
  constexpr uint64_t kPipelineDepth = 3;  // Read, code and write.
  constexpr uint64_t kMaxWorkers = 6;
  constexpr uint64_t kMaxWidth = kMiB;         // Longer reads and writes are no faster.
  constexpr uint64_t kOverheadPerShard = 512;  // In a worker's lists and messages.
  constexpr uint64_t kAlignment = 64;

  const uint64_t max_width = std::min(kMaxWidth, budget / kPipelineDepth / stripe.shard_count);
  const uint64_t column_count = std::max<uint64_t>(1, max_width / stripe.block_bytes);
  const uint64_t width =
      std::min(column_count * stripe.block_bytes, RoundUp(stripe.shard_bytes, kAlignment));
  const uint64_t max_workers = std::clamp<uint64_t>(
      budget / stripe.shard_count / (width + kOverheadPerShard), 1, kMaxWorkers);
  return {std::min(max_workers, DivideUp(stripe.shard_bytes, width)), width,
          width * stripe.shard_count};
}

absl::Status RunWorkers(const StripeDimensions& stripe, const WindowWorkerLayout& layout,
                        uint8_t* memory, const std::string& activity, WindowCallback process) {
  Progress progress(activity, stripe.shard_bytes * stripe.data_shards);
  const uint64_t width = layout.window_width;
  const InterruptCatcher catcher;
  std::atomic<uint64_t> next_offset = 0;
  std::atomic<bool> failed = false;
  absl::Status first_error;

  const auto run_worker = [&](uint8_t* buffer) {
    for (uint64_t offset;
         !failed && (offset = next_offset.fetch_add(width)) < stripe.shard_bytes;) {
      const Extent extent = {offset, std::min(width, stripe.shard_bytes - offset)};
      const absl::Status result = process({buffer, width, stripe.block_bytes, extent});
      absl::Status status = catcher.CheckNotInterrupted();
      status.Update(result);
      if (!status.ok() && !failed.exchange(true)) first_error = status;
      progress.Advance(extent.bytes * stripe.data_shards);
    }
  };

  std::vector<std::future<void>> workers(layout.worker_count);
  for (size_t i = 0; i < workers.size(); ++i) {
    workers[i] = std::async(std::launch::async, run_worker, memory + i * layout.buffer_bytes);
  }
  for (auto& worker : workers) {
    // Cancels the RPCs on a signal even if every worker is blocked on a hung daemon.
    while (worker.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout) {
      catcher.CheckNotInterrupted().IgnoreError();
    }
    worker.get();
  }
  return first_error;
}

}  // namespace

absl::Status ForEachWindow(Client& client, const StripeDimensions& stripe,
                           const std::string& activity, WindowCallback process,
                           absl::FunctionRef<void()> restart) {
  WindowWorkerLayout layout = PlanWorkers(stripe, kSharedMemoryBudget);
  // Fails if the daemon is remote or its memory budget is exhausted.
  if (const auto shared = client.AllocateShared(layout.worker_count * layout.buffer_bytes);
      shared.ok()) {
    absl::Status status = RunWorkers(stripe, layout, (*shared)->bytes().data(), activity, process);
    if (!absl::IsAborted(status)) return status;
    PrintNote(absl::StrCat(status.message(), "; restarting without shared memory"));
    restart();
  }
  layout = PlanWorkers(stripe, kPrivateMemoryBudget);
  std::vector<uint8_t> memory(layout.worker_count * layout.buffer_bytes);
  return RunWorkers(stripe, layout, memory.data(), activity, process);
}

}  // namespace parityd::cli
