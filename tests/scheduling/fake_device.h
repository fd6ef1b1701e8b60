#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <queue>
#include <semaphore>
#include <thread>
#include <utility>
#include <vector>

#include "common/status_macros.h"
#include "engine/devices/device.h"

namespace parityd::testing {

// Blocks each batch until the test releases it with a status. A tile is inconsistent if its plan
// has checks and its offset is not 0.
class FakeDevice final : public Device {
 public:
  explicit FakeDevice(DeviceInfo info) : info_(std::move(info)) {}

  const DeviceInfo& info() const override { return info_; }
  BatchingHints batching_hints() const override { return hints; }
  CostModel costs() const override { return {}; }

  absl::StatusOr<StageSeconds> RunBatch(std::span<Tile> batch, OutputWriteGuard& guard) override {
    last_thread = std::this_thread::get_id();
    if (blocks_while_writing) RETURN_IF_ERROR(guard.AllowWrites({}));
    started_batches_.Push({batch.begin(), batch.end()});
    RETURN_IF_ERROR(statuses_.Pop());
    guard.FinishWrites({});
    const absl::Status allowed = guard.AllowWrites({});
    if (!allowed.ok()) write_rejected.release();
    RETURN_IF_ERROR(allowed);
    for (Tile& tile : batch) {
      tile.cancelled = tile.is_cancelled && tile.is_cancelled();
      tile.consistent = tile.plan->check_count == 0 || tile.offset == 0;
    }
    guard.FinishWrites({});
    return StageSeconds{};
  }

  absl::Status Reopen() override {
    return can_reopen ? absl::OkStatus() : absl::InternalError("injected reopen failure");
  }

  std::vector<Tile> AwaitBatch() { return started_batches_.Pop(); }
  void ReleaseBatch(absl::Status status = absl::OkStatus()) { statuses_.Push(std::move(status)); }
  std::vector<Tile> CompleteBatch(absl::Status status = absl::OkStatus()) {
    std::vector<Tile> batch = AwaitBatch();
    ReleaseBatch(std::move(status));
    return batch;
  }

  BatchingHints hints{.batch_bytes = 8192};
  bool blocks_while_writing = false;
  std::atomic<bool> can_reopen = false;
  std::atomic<std::thread::id> last_thread;
  std::counting_semaphore<> write_rejected{0};

 private:
  template <typename Item>
  class BlockingQueue {
   public:
    void Push(Item item) {
      const std::lock_guard lock(mutex_);
      items_.push(std::move(item));
      pushed_.notify_one();
    }
    Item Pop() {
      std::unique_lock lock(mutex_);
      pushed_.wait(lock, [&] { return !items_.empty(); });
      Item item = std::move(items_.front());
      items_.pop();
      return item;
    }

   private:
    std::mutex mutex_;
    std::condition_variable pushed_;
    std::queue<Item> items_;
  };

  const DeviceInfo info_;
  BlockingQueue<std::vector<Tile>> started_batches_;
  BlockingQueue<absl::Status> statuses_;
};

}  // namespace parityd::testing
