#include "server/devices/device_supervisor.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/verification/health_check_job.h"

namespace parityd {
namespace {

constexpr int kMaxBackoffFactor = 64;

struct ProbeBatch : DeviceBatch {
  ProbeBatch() {
    tiles.push_back({&job.shard_plan.plan, job.inputs, job.outputs, 0, job.shard_bytes});
    verifications.push_back({&job.shard_plan.equations});
    is_probe = true;
  }

  const HealthCheckJob job{"leopard16", 256};
};

// The time for `cost` at the lowest plausible speed, which for an H100 is a twentieth of normal.
absl::Duration GetWatchdogAllowance(const DeviceInfo& info, double cost) {
  return absl::Seconds(cost / (std::max(info.compute_units, 1U) * (info.is_gpu() ? 2e7 : 5e5)));
}

// The cap keeps the deadline of a condition variable from overflowing.
std::chrono::nanoseconds ToWaitTimeout(absl::Duration duration) {
  return absl::ToChronoNanoseconds(std::min(duration, absl::Hours(1)));
}

}  // namespace

DeviceSupervisor::DeviceSupervisor(Device& device, Options options,
                                   std::function<void()> on_state_change)
    : device_(device),
      options_(std::move(options)),
      on_state_change_(std::move(on_state_change)),
      state_(device.info().standby ? DeviceState::kStandby : DeviceState::kInService),
      watchdog_(device.info().native ? absl::InfiniteDuration() : options_.watchdog_timeout) {}

void DeviceSupervisor::Start(const std::function<void()>& dispatch_loop) {
  for (int i = 0; i < device_.batching_hints().max_concurrent_batches; ++i) {
    watchdog_.StartThread(dispatch_loop);
  }
  if (!device_.info().native) watchdog_.StartThread([this] { RunRecoveryLoop(); });
}

void DeviceSupervisor::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return in_flight_count_ == 0; });
  lock.unlock();
  watchdog_.Join();
}

bool DeviceSupervisor::RunBatch(const std::shared_ptr<DeviceBatch>& batch,
                                const BatchCallback& on_done) {
  std::unique_lock lock(mutex_);
  // The state may have changed since the caller read it.
  if (state_ == DeviceState::kOutOfService || (stopping_ && batch->is_probe)) {
    lock.unlock();
    on_done(absl::UnavailableError(device_.info().id + " is out of service"), false);
    return true;
  }
  if (in_flight_count_++ == 0) busy_since_ = options_.now();
  const uint64_t generation = stats_.recoveries;
  lock.unlock();

  watchdog_.Watch({batch, &batch->fence}, GetWatchdogAllowance(device_.info(), batch->cost),
                  [this, batch, generation, on_done](absl::Duration timeout, bool was_writing) {
                    const absl::Status hang = absl::DeadlineExceededError(absl::StrCat(
                        device_.info().name, " did not finish a batch in ",
                        absl::FormatDuration(absl::Ceil(timeout, absl::Milliseconds(1)))));
                    FinishBatch(*batch, hang, generation);
                    on_done(hang, was_writing);
                  });
  const absl::StatusOr<StageSeconds> result =
      options_.run(device_, batch->tiles, batch->verifications, batch->fence);
  if (batch->fence.Close() == WriteFence::State::kClosed) return false;
  watchdog_.Unwatch();
  FinishBatch(*batch, result, generation);
  on_done(result.status(), false);
  return true;
}

DeviceStats DeviceSupervisor::GetStats() const {
  const std::lock_guard lock(mutex_);
  const absl::Time now = options_.now();
  DeviceStats stats = stats_;
  stats.state = state_;
  if (stats.state == DeviceState::kOutOfService) stats.out_of_service_for = now - state_changed_at_;
  if (in_flight_count_ > 0) stats.busy_seconds += absl::ToDoubleSeconds(now - busy_since_);
  return stats;
}

void DeviceSupervisor::FinishBatch(const DeviceBatch& batch,
                                   const absl::StatusOr<StageSeconds>& result,
                                   uint64_t generation) {
  const std::lock_guard lock(mutex_);
  if (result.ok()) {
    if (!batch.is_probe) RecordResults(batch, *result);
  } else if (device_.info().native || !absl::IsResourceExhausted(result.status())) {
    RecordFault(result.status(), generation);
  }
  if (--in_flight_count_ > 0) return;
  stats_.busy_seconds += absl::ToDoubleSeconds(options_.now() - busy_since_);
  if (stopping_ || state_ == DeviceState::kOutOfService) changed_.notify_all();
}

void DeviceSupervisor::RecordResults(const DeviceBatch& batch, const StageSeconds& seconds) {
  ++stats_.batches;
  stats_.seconds += seconds;
  for (size_t i = 0; i < batch.tiles.size(); ++i) {
    const Tile& tile = batch.tiles[i];
    if (batch.verifications[i].rerun_on_private_copy && (!tile.cancelled || !tile.error.ok())) {
      ++stats_.disputed_tiles;
    }
    if (tile.cancelled) continue;
    ++stats_.tiles;
    stats_.input_bytes += tile.stripes.count * tile.bytes * tile.inputs.size();
    stats_.output_bytes += tile.stripes.count * tile.bytes * tile.outputs.size();
  }
}

void DeviceSupervisor::RecordFault(const absl::Status& fault, uint64_t generation) {
  ++(absl::IsDataLoss(fault)           ? stats_.failed_checks
     : absl::IsDeadlineExceeded(fault) ? stats_.hangs
                                       : stats_.errors);
  if (state_ == DeviceState::kOutOfService || generation != stats_.recoveries) return;
  stats_.last_fault = std::string(fault.message());
  const DeviceInfo& info = device_.info();
  if (info.native) return spdlog::error("{} failed a batch: {}", info.id, stats_.last_fault);
  spdlog::error("{} is out of service: {}", info.id, stats_.last_fault);

  const absl::Time now = options_.now();
  const absl::Duration max_backoff = kMaxBackoffFactor * options_.first_backoff;
  const bool is_recurring = now - std::exchange(state_changed_at_, now) < max_backoff;
  backoff_ = std::clamp(is_recurring ? 2 * backoff_ : absl::ZeroDuration(), options_.first_backoff,
                        max_backoff);
  state_ = DeviceState::kOutOfService;
}

// Probes the device while it is idle, and reopens it while it is out of service.
void DeviceSupervisor::RunRecoveryLoop() {
  for (;;) {
    std::unique_lock lock(mutex_);
    const bool must_reopen = changed_.wait_for(lock, ToWaitTimeout(options_.probe_interval), [&] {
      return stopping_ || (state_ == DeviceState::kOutOfService && in_flight_count_ == 0);
    });
    if (must_reopen) {
      if (changed_.wait_for(lock, ToWaitTimeout(backoff_), [&] { return stopping_; })) return;
      lock.unlock();
      ReopenDevice();
    } else if (in_flight_count_ == 0) {
      lock.unlock();
      if (!RunProbe()) return;
    }
  }
}

// Returns the result of RunBatch.
bool DeviceSupervisor::RunProbe() {
  return RunBatch(std::make_shared<ProbeBatch>(), [this](const absl::Status& status, bool) {
    if (!status.ok()) on_state_change_();
  });
}

void DeviceSupervisor::ReopenDevice() {
  const absl::Status status = device_.Reopen();
  const std::string& id = device_.info().id;
  std::unique_lock lock(mutex_);
  if (!status.ok()) {
    backoff_ = std::min(2 * backoff_, kMaxBackoffFactor * options_.first_backoff);
    return spdlog::error("{} failed to reopen, retrying in {}: {}", id,
                         absl::FormatDuration(backoff_), std::string(status.message()));
  }
  spdlog::info("{} passed its self-test and is back in service", id);
  state_ = DeviceState::kInService;
  state_changed_at_ = options_.now();
  ++stats_.recoveries;
  lock.unlock();
  on_state_change_();
}

}  // namespace parityd
