// Failover and recovery, with real plans and real verification.
#include <gtest/gtest.h>
#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>

#include <future>
#include <ranges>
#include <thread>

#include "absl/strings/str_split.h"
#include "common/crc32c.h"
#include "server/devices/replaceable_device.h"
#include "server/scheduling/scheduler.h"
#include "tests/faults/faulty_device.h"
#include "tests/support/stripes.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

TEST(FailoverTest, JobsFromManyThreadsSurviveEveryKindOfFault) {
  spdlog::set_level(spdlog::level::off);
  const CodeSpec code{"leopard16", 5, 3};
  const Shards stripe = MakeReferenceStripe(code, 40000, 1);
  const PlanRequest request{
      .code = code, .input_indexes = {0, 2, 3, 5, 6, 7}, .output_indexes = {1, 4}};
  const auto plan = std::make_shared<VerifiablePlan>(
      AddCheckEquations(request, MakeShardPlan(request, {}).value(), {}).value());
  std::array<FaultyDevice, 2> faulty;
  const auto cpu = OpenCpuDevice({.threads = 2, .standby = true}).value();
  Scheduler scheduler({&faulty[0], &faulty[1], cpu.get()},
                      {.watchdog = absl::Seconds(3),
                       .probe_interval = absl::Milliseconds(1),
                       .first_backoff = absl::Microseconds(10)});

  const auto submit_jobs = [&](const std::stop_token& stop, uint64_t client) {
    while (!stop.stop_requested()) {
      BoundPlan work(*plan, stripe);
      std::vector<uint8_t*> inputs;
      inputs.reserve(work.input_pointers.size());
      for (const uint8_t* input : work.input_pointers)
        inputs.push_back(const_cast<uint8_t*>(input));
      std::promise<JobResult> promise;
      std::future<JobResult> future = promise.get_future();
      scheduler.Submit({plan,
                        {inputs},
                        {work.output_pointers,
                         0,
                         {{client == 1 ? ShardBuffer::Location::kSharedRegion
                                       : ShardBuffer::Location::kPrivate}}},
                        work.shard_bytes,
                        {.client_id = client, .background = client == 0}},
                       [promise = std::move(promise)](JobResult result) mutable {
                         promise.set_value(std::move(result));
                       });
      const JobResult result = future.get();
      ASSERT_EQ(result.status, absl::OkStatus());
      ASSERT_TRUE(result.consistent &&
                  work.outputs == SelectShards(stripe, request.output_indexes));
      ASSERT_EQ(result.crcs.back(), Crc32c(stripe[4]));
    }
  };
  std::vector<std::jthread> clients;
  clients.reserve(4);
  for (uint64_t client = 0; client < 4; ++client) clients.emplace_back(submit_jobs, client);
  using Fault = FaultyDevice::Fault;
  for (int i = 0; i < 300 && !HasFailure(); ++i) {
    faulty[i % 2].armed = i == 150 ? Fault::kHang : static_cast<Fault>(1 + i % 5);
    ASSERT_TRUE(WaitUntil([&] { return faulty[i % 2].armed == Fault::kNone; }));
  }
  EXPECT_TRUE(WaitUntil([&] { return scheduler.stats().devices[0].hangs > 0; }));
  faulty[0].hangs = false;
  faulty[0].hangs.notify_all();
  EXPECT_TRUE(WaitUntil([&] { return faulty[0].running == 0; }));
  EXPECT_GT(scheduler.stats().devices[1].recoveries, 10);
}

// The fifth second is for the health service to report the hang.
TEST(FailoverTest, DefaultsDetectHungIdleDeviceWithin4Seconds) {
  const Scheduler::Options defaults;
  EXPECT_LE(defaults.probe_interval + defaults.watchdog, absl::Seconds(4));
}

// Fails every batch and every reopening until `reopen_failures` reaches 0.
class FailingDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return delegate_.info(); }
  BatchingHints batching_hints() const override { return delegate_.batching_hints(); }
  CostModel costs() const override { return delegate_.costs(); }
  absl::StatusOr<StageSeconds> RunBatch(std::span<Tile> batch, OutputWriteGuard& guard) override {
    if (reopen_failures > 0) return absl::InternalError("injected error");
    return delegate_.RunBatch(batch, guard);
  }
  absl::Status Reopen() override {
    if (reopen_failures == 0) return absl::OkStatus();
    --reopen_failures;
    return absl::InternalError("injected reopen failure");
  }

  std::atomic<int> reopen_failures = 0;

 private:
  FaultyDevice delegate_;
};

TEST(FailoverTest, BackoffDoublesUpToLimitAndResetsAfterFaultFreePeriod) {
  const auto log = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(100);
  const absl::Cleanup restore = [original = spdlog::default_logger()] {
    spdlog::set_default_logger(original);
  };
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("test", log));
  FailingDevice device;
  std::atomic<int64_t> now_ms = 0;
  const Scheduler scheduler({&device}, {.now = [&] { return absl::FromUnixMillis(now_ms); },
                                        .watchdog = absl::Hours(1),
                                        .probe_interval = absl::Milliseconds(1),
                                        .first_backoff = absl::Milliseconds(1)});

  // Returns the backoff that is logged after each failed Reopen.
  const auto run_outage = [&](int failure_count) {
    const size_t line_count = log->last_raw().size();
    const uint64_t recoveries = scheduler.stats().devices[0].recoveries;
    device.reopen_failures = failure_count;
    EXPECT_TRUE(WaitUntil([&] { return scheduler.stats().devices[0].recoveries > recoveries; }));
    std::string backoffs;
    for (const std::string& line : log->last_formatted() | std::views::drop(line_count)) {
      const std::pair<std::string, std::string> parts = absl::StrSplit(line, "retrying in");
      backoffs += parts.second.substr(0, parts.second.find(':'));
    }
    return backoffs;
  };
  EXPECT_EQ(run_outage(7), " 2ms 4ms 8ms 16ms 32ms 64ms 64ms");
  now_ms += 64;
  EXPECT_EQ(run_outage(1), " 2ms");
  now_ms += 63;  // A fault this soon doubles the backoff, as does the failed Reopen.
  EXPECT_EQ(run_outage(1), " 8ms");
}

// Counts its pins. PinMemory blocks while `driver_mutex` is locked.
class PinningDevice final : public Device {
 public:
  PinningDevice(std::atomic<int>& pins, std::mutex& driver_mutex)
      : pins_(pins), driver_mutex_(driver_mutex) {}

  const DeviceInfo& info() const override { return info_; }
  BatchingHints batching_hints() const override { return {}; }
  CostModel costs() const override { return {}; }
  absl::StatusOr<StageSeconds> RunBatch(std::span<Tile>, OutputWriteGuard&) override {
    return StageSeconds{};
  }
  absl::StatusOr<Pin> PinMemory(const std::shared_ptr<uint8_t>& memory, size_t) override {
    const std::lock_guard lock(driver_mutex_);
    ++pins_;
    return Pin(memory.get(), [this, memory](void*) { --pins_; });
  }

 private:
  const DeviceInfo info_;
  std::atomic<int>& pins_;
  std::mutex& driver_mutex_;
};

TEST(ReplaceableDeviceTest, RepinsAfterReopenAndDoesNotBlockOnHungPin) {
  std::atomic<int> old_pins = 0;
  std::atomic<int> new_pins = 0;
  std::mutex driver_mutex;
  const auto device =
      MakeReplaceableDevice(std::make_unique<PinningDevice>(old_pins, driver_mutex), [&] {
        return std::unique_ptr<Device>(std::make_unique<PinningDevice>(new_pins, driver_mutex));
      });
  const auto memory = std::make_shared<uint8_t>();
  Device::Pin pin = device->PinMemory(memory, 1).value();
  EXPECT_EQ(old_pins, 1);
  ASSERT_EQ(device->Reopen(), absl::OkStatus());
  EXPECT_TRUE(WaitUntil([&] { return old_pins == 0 && new_pins == 1; }));

  driver_mutex.lock();
  EXPECT_TRUE(device->PinMemory(memory, 1).ok());
  pin.reset();
  EXPECT_GT(memory.use_count(), 1);  // The blocked PinMemory call holds it.
  driver_mutex.unlock();
  EXPECT_TRUE(WaitUntil([&] { return new_pins == 0 && memory.use_count() == 1; }));
}

}  // namespace
}  // namespace parityd::testing
