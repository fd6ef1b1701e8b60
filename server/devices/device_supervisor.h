#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/time/time.h"
#include "engine/verification/batch_verifier.h"
#include "server/devices/device_stats.h"
#include "server/devices/watchdog.h"
#include "server/devices/write_fence.h"

namespace parityd {

// Tiles that a device runs together. A subclass owns everything that they point to, because a hung
// driver keeps the batch indefinitely.
struct DeviceBatch {
  std::vector<Tile> tiles;
  std::vector<TileVerification> verifications;
  double cost = 0;        // In bytes of bus time.
  bool is_probe = false;  // A health check, which the statistics omit.
  WriteFence fence;
};

// Runs verified batches on one device, and tracks its state. A fault takes the device out of
// service until it reopens, except for the native device, which is the last fallback. Thread-safe.
class DeviceSupervisor {
 public:
  struct Options {
    std::function<absl::Time()> now;
    absl::Duration watchdog_timeout;
    absl::Duration probe_interval;
    absl::Duration first_backoff;
    decltype(&RunVerifiedBatch) run = nullptr;
  };
  // `still_writing` means that the device hung while writing the outputs, and may yet write them.
  using BatchCallback = std::function<void(const absl::Status& status, bool still_writing)>;

  // `on_state_change` runs with no lock held, after a failed probe or a recovery.
  DeviceSupervisor(Device& device, Options options, std::function<void()> on_state_change);

  // Starts probing and recovery, and runs `dispatch_loop` on one thread for each concurrent batch.
  void Start(const std::function<void()>& dispatch_loop);
  // Joins all threads. Every dispatch loop must be about to return.
  void Stop();

  // Runs `batch` on the calling thread, which must be a dispatch thread unless the device is
  // native. `on_done` runs exactly once, with no lock held: on this thread, or on the watchdog's
  // if the batch hangs. In that case this returns false, if ever, and the caller must exit its loop
  // without touching the supervisor or its owner, which may have been destroyed.
  bool RunBatch(const std::shared_ptr<DeviceBatch>& batch, const BatchCallback& on_done);

  DeviceState state() const { return state_; }
  DeviceStats GetStats() const;

 private:
  // `generation` is the number of recoveries before the batch started.
  void FinishBatch(const DeviceBatch& batch, const absl::StatusOr<StageSeconds>& result,
                   uint64_t generation);
  void RunRecoveryLoop();
  bool RunProbe();
  void ReopenDevice();
  // These require mutex_.
  void RecordResults(const DeviceBatch& batch, const StageSeconds& seconds);
  void RecordFault(const absl::Status& fault, uint64_t generation);

  Device& device_;
  const Options options_;
  const std::function<void()> on_state_change_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<DeviceState> state_;
  absl::Time state_changed_at_;
  absl::Duration backoff_;
  int in_flight_count_ = 0;
  absl::Time busy_since_;
  bool stopping_ = false;
  DeviceStats stats_;

  Watchdog watchdog_;
};

}  // namespace parityd
