// The scheduler, with a fake clock and fake devices. Only the watchdog needs real time.
#include "server/scheduling/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <optional>

#include "server/scheduling/tuning.h"
#include "tests/scheduling/fake_device.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::SizeIs;

constexpr BatchingHints kSplittingHints{
    .max_concurrent_batches = 4, .batch_bytes = 64 * kMiB, .min_split_bytes = 1024};

class SchedulerTest : public ::testing::Test {
 protected:
  // The watchdog and the probes are off unless a test sets them.
  void StartScheduler(const std::vector<Device*>& devices, Scheduler::Options options = {}) {
    if (options.watchdog == Scheduler::Options().watchdog) options.watchdog = absl::Hours(1);
    if (options.probe_interval >= absl::Seconds(1)) options.probe_interval = absl::Hours(1);
    options.first_backoff = absl::Milliseconds(1);
    options.now = [this] { return absl::FromUnixMicros(now_micros_); };
    options.run = [](Device& device, std::span<Tile> batch, std::span<TileVerification>,
                     OutputWriteGuard& guard) { return device.RunBatch(batch, guard); };
    scheduler_.emplace(devices, std::move(options));
  }

  // One input and one output, with a separate plan.
  std::future<JobResult> Submit(size_t shard_bytes, CallContext context = {}, const Plan& plan = {},
                                ShardBuffer output_buffer = {}, size_t stripe_count = 1) {
    std::promise<JobResult> promise;
    std::future<JobResult> result = promise.get_future();
    scheduler_->Submit({std::make_shared<VerifiablePlan>(VerifiablePlan{{plan}}),
                        {.shards = {nullptr}},
                        {.shards = {nullptr}, .buffers = {std::move(output_buffer)}},
                        shard_bytes,
                        std::move(context),
                        stripe_count},
                       [promise = std::move(promise)](JobResult job_result) mutable {
                         promise.set_value(std::move(job_result));
                       });
    return result;
  }

  // Keeps the device busy until its next ReleaseBatch.
  void OccupyDevice() {
    Submit(64);
    device_.AwaitBatch();
  }

  void AdvanceClock(absl::Duration step) { now_micros_ += absl::ToInt64Microseconds(step); }
  DeviceStats GetFirstDeviceStats() const { return scheduler_->stats().devices[0]; }

  std::atomic<int64_t> now_micros_ = 0;
  FakeDevice device_{{.name = "first"}};
  FakeDevice second_{{.name = "second"}};
  FakeDevice host_{{.name = "host", .compute_units = 1, .native = true, .standby = true}};
  FakeDevice cpu_{{.name = "cpu", .compute_units = 1, .native = true}};
  std::optional<Scheduler> scheduler_;
};

TEST_F(SchedulerTest, IdleDeviceStartsJobWithoutTimer) {
  StartScheduler({&device_});
  auto job = Submit(64);
  EXPECT_THAT(device_.CompleteBatch(), SizeIs(1));
  EXPECT_EQ(job.get().devices, "first");
}

TEST_F(SchedulerTest, InlineJobRunsOnSubmittingThreadOnlyOnNativeDevice) {
  for (FakeDevice* device : {&cpu_, &device_}) {
    StartScheduler({device});
    device->ReleaseBatch();
    EXPECT_TRUE(Submit(64, {.allow_inline_execution = true}).get().status.ok());
    EXPECT_EQ(device->last_thread == std::this_thread::get_id(), device == &cpu_);
  }
}

TEST_F(SchedulerTest, StandbyHostRunsInlineJobOnlyIfEnabled) {
  for (const bool enabled : {true, false}) {
    StartScheduler({&device_, &host_}, {.inline_jobs_on_standby_host = enabled});
    (enabled ? host_ : device_).ReleaseBatch();
    EXPECT_EQ(Submit(64, {.allow_inline_execution = true}).get().devices,
              enabled ? "host" : "first");
    device_.ReleaseBatch();
    EXPECT_EQ(Submit(64).get().devices, "first");
  }
}

TEST_F(SchedulerTest, SubmissionBatchReachesIdleDeviceAsOneBatch) {
  StartScheduler({&device_});
  {
    const Scheduler::SubmissionBatch submission(*scheduler_);
    for (int i = 0; i < 5; ++i) Submit(64);
    EXPECT_EQ(scheduler_->stats().queued_bytes, 0);
  }
  EXPECT_THAT(device_.CompleteBatch(), SizeIs(5));
}

TEST_F(SchedulerTest, QueuedJobsWithDifferentPlansShareBatch) {
  StartScheduler({&device_});
  OccupyDevice();
  for (int i = 0; i < 5; ++i) Submit(64, {.allow_inline_execution = true});
  device_.ReleaseBatch();
  EXPECT_THAT(device_.CompleteBatch(), SizeIs(5));
}

TEST_F(SchedulerTest, TilesRunAloneIfBatchingIsDisabled) {
  StartScheduler({&device_}, {.batching = false});
  OccupyDevice();
  for (int i = 0; i < 2; ++i) Submit(64);
  device_.ReleaseBatch();
  for (int i = 0; i < 2; ++i) EXPECT_THAT(device_.CompleteBatch(), SizeIs(1));
}

TEST_F(SchedulerTest, LargeJobIsCutAtBlockBoundariesAcrossDevices) {
  StartScheduler({&device_, &second_});
  auto job = Submit(device_.hints.batch_bytes + 6, {}, {.check_count = 1});
  std::array tiles = {device_.AwaitBatch().at(0), second_.AwaitBatch().at(0)};
  device_.ReleaseBatch();
  second_.ReleaseBatch();
  std::ranges::sort(tiles, {}, &Tile::offset);
  EXPECT_EQ(tiles[0].offset, 0);
  EXPECT_EQ(tiles[0].bytes % kBlockBytes, 0);
  EXPECT_EQ(tiles[1].offset, tiles[0].bytes);
  EXPECT_EQ(tiles[1].offset + tiles[1].bytes, device_.hints.batch_bytes + 6);
  const JobResult result = job.get();
  EXPECT_EQ(result.devices, "first, second");
  EXPECT_FALSE(result.consistent);
}

TEST_F(SchedulerTest, SmallJobWaitsForOneTileAndCancelledJobStopsBetweenTiles) {
  StartScheduler({&device_});
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  auto large = Submit(size_t{1} << 40, {.cancelled = cancelled});
  device_.AwaitBatch();
  auto small = Submit(64);
  device_.ReleaseBatch();
  device_.CompleteBatch();
  EXPECT_EQ(device_.AwaitBatch().at(0).bytes, 64);
  *cancelled = true;
  // A job ends only when its last range leaves the queue.
  EXPECT_EQ(large.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  device_.ReleaseBatch();
  EXPECT_TRUE(small.get().status.ok());
  EXPECT_TRUE(absl::IsCancelled(large.get().status));
}

TEST_F(SchedulerTest, ExpiredJobIsNotDispatched) {
  StartScheduler({&device_});
  OccupyDevice();
  auto expired = Submit(64, {absl::FromUnixSeconds(10)});
  auto active = Submit(128, {absl::FromUnixSeconds(11)});
  AdvanceClock(absl::Seconds(10));
  device_.ReleaseBatch();
  EXPECT_THAT(device_.CompleteBatch(), ElementsAre(Field(&Tile::bytes, 128)));
  EXPECT_TRUE(absl::IsDeadlineExceeded(expired.get().status));
  EXPECT_TRUE(active.get().status.ok());
  EXPECT_EQ(scheduler_->stats().dropped, 1);
}

TEST_F(SchedulerTest, QueuedBytesAreShardBytesOfWaitingAndRunningJobs) {
  StartScheduler({&device_});
  OccupyDevice();
  auto small = Submit(2);
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  auto large = Submit(size_t{1} << 30, {.cancelled = cancelled}, {}, {}, 100);
  EXPECT_EQ(scheduler_->stats().queued_bytes, 2 * (64 + 2 + (size_t{100} << 30)));
  *cancelled = true;
  device_.ReleaseBatch();
  device_.CompleteBatch();
  EXPECT_TRUE(small.get().status.ok());
  EXPECT_TRUE(absl::IsCancelled(large.get().status));
  EXPECT_EQ(scheduler_->stats().queued_bytes, 0);
}

TEST_F(SchedulerTest, CancellationStopsRunningTileAndIsNotDeviceFault) {
  StartScheduler({&device_, &host_});
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  std::vector<std::future<JobResult>> jobs;
  {
    const Scheduler::SubmissionBatch submission(*scheduler_);
    jobs.push_back(Submit(64, {.cancelled = cancelled}));
    jobs.push_back(Submit(64, {absl::FromUnixSeconds(10)}));
    jobs.push_back(Submit(64));
  }
  ASSERT_THAT(device_.AwaitBatch(), SizeIs(3));
  *cancelled = true;
  AdvanceClock(absl::Seconds(10));
  device_.ReleaseBatch();
  EXPECT_TRUE(absl::IsCancelled(jobs[0].get().status));
  EXPECT_TRUE(absl::IsDeadlineExceeded(jobs[1].get().status));
  EXPECT_TRUE(jobs[2].get().status.ok());
  EXPECT_EQ(GetFirstDeviceStats().state, DeviceState::kInService);
  EXPECT_EQ(GetFirstDeviceStats().tiles, 1);
}

TEST_F(SchedulerTest, StridedJobIsCutIntoStripeRanges) {
  StartScheduler({&device_});
  auto job = Submit(12, {}, {}, {}, 1000);
  size_t next_stripe = 0;
  for (int i = 0; i < 3; ++i) {
    const Tile tile = device_.CompleteBatch().at(0);
    EXPECT_EQ(tile.bytes, 12);
    EXPECT_EQ(tile.stripes.first, next_stripe);
    next_stripe += tile.stripes.count;
  }
  EXPECT_EQ(next_stripe, 1000);
  EXPECT_TRUE(job.get().status.ok());
  EXPECT_EQ(GetFirstDeviceStats().input_bytes, 12000);
}

TEST_F(SchedulerTest, LoneJobIsSplitOverIdleThreads) {
  for (FakeDevice* device : {&device_, &cpu_}) {
    device->hints = kSplittingHints;
    StartScheduler({device});
    auto job = Submit(65536);
    for (int i = 0; i < 4; ++i) {
      EXPECT_THAT(device->AwaitBatch(), ElementsAre(Field(&Tile::bytes, 16384)));
    }
    for (int i = 0; i < 4; ++i) device->ReleaseBatch();
    EXPECT_TRUE(job.get().status.ok());
  }
}

TEST_F(SchedulerTest, JobsAreNotSplitUnderLoad) {
  device_.hints = kSplittingHints;
  StartScheduler({&device_}, {.batching = false});
  {
    const Scheduler::SubmissionBatch submission(*scheduler_);
    for (int i = 0; i < 3; ++i) Submit(65536);
  }
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(device_.AwaitBatch(), ElementsAre(Field(&Tile::bytes, 65536)));
  }
  for (int i = 0; i < 3; ++i) device_.ReleaseBatch();
}

TEST_F(SchedulerTest, ClientsGetEqualSharesAndBackgroundGetsOneSixteenth) {
  StartScheduler({&device_}, {.batching = false});
  OccupyDevice();
  const auto stop = std::make_shared<std::atomic<bool>>();
  constexpr size_t kHugeShardBytes = size_t{1} << 40;
  for (int i = 0; i < 9; ++i)
    Submit(kHugeShardBytes, {.cancelled = stop, .client_id = 1}, {.scratch_count = 0});
  Submit(kHugeShardBytes, {.cancelled = stop, .client_id = 2}, {.scratch_count = 1});
  Submit(kHugeShardBytes, {.cancelled = stop, .client_id = 3, .background = true},
         {.scratch_count = 2});
  std::array<int, 3> tile_counts{};
  for (int i = 0; i < 99; ++i) {
    device_.ReleaseBatch();
    ++tile_counts.at(device_.AwaitBatch().at(0).plan->scratch_count);
  }
  *stop = true;
  device_.ReleaseBatch();
  EXPECT_THAT(tile_counts, ElementsAre(48, 48, 3));
}

TEST_F(SchedulerTest, SmallForegroundJobIsOffloadedDuringLargeTile) {
  device_.hints.batch_bytes = size_t{64} << 20;
  StartScheduler({&device_, &host_});
  Submit(size_t{32} << 20);
  device_.AwaitBatch();
  auto background_job = Submit(64, {.background = true});
  auto foreground_job = Submit(64);
  host_.CompleteBatch();
  EXPECT_EQ(foreground_job.get().devices, "host");
  device_.ReleaseBatch();
  device_.CompleteBatch();
  EXPECT_EQ(background_job.get().devices, "first");
}

TEST_F(SchedulerTest, HostRunsJobsUntilFailedDeviceReopens) {
  StartScheduler({&device_, &host_});
  auto job = Submit(64);
  device_.CompleteBatch(absl::DataLossError("wrong"));
  host_.CompleteBatch();
  EXPECT_EQ(job.get().devices, "host");
  EXPECT_EQ(GetFirstDeviceStats().state, DeviceState::kOutOfService);
  EXPECT_EQ(GetFirstDeviceStats().last_fault, "wrong");
  EXPECT_EQ(GetFirstDeviceStats().failed_checks, 1);

  device_.can_reopen = true;
  EXPECT_TRUE(WaitUntil([&] { return GetFirstDeviceStats().recoveries == 1; }));
  job = Submit(64);
  device_.CompleteBatch();
  EXPECT_EQ(job.get().devices, "first");
}

TEST_F(SchedulerTest, JobFailsAfterFiveFaults) {
  StartScheduler({&device_, &host_});
  auto job = Submit(64);
  device_.CompleteBatch(absl::DataLossError("wrong"));
  for (int i = 0; i < 4; ++i) host_.CompleteBatch(absl::DataLossError("wrong"));
  EXPECT_TRUE(absl::IsInternal(job.get().status));
}

TEST_F(SchedulerTest, OversizedTileIsNotDeviceFault) {
  StartScheduler({&device_, &host_});
  auto job = Submit(64);
  device_.CompleteBatch(absl::ResourceExhaustedError("too large"));
  host_.CompleteBatch();
  EXPECT_EQ(job.get().devices, "host");
  EXPECT_EQ(GetFirstDeviceStats().state, DeviceState::kInService);
}

TEST_F(SchedulerTest, HungBatchIsRetriedOnHostAndCannotWrite) {
  StartScheduler({&device_, &host_}, {.watchdog = absl::Milliseconds(8)});
  auto mapping = std::make_shared<int>();
  auto outputs = std::make_shared<int>();
  auto job = Submit(64, {}, {}, {.owner = mapping, .lease = outputs});
  device_.AwaitBatch();
  host_.CompleteBatch();
  EXPECT_TRUE(job.get().status.ok());
  EXPECT_EQ(GetFirstDeviceStats().hangs, 1);
  EXPECT_EQ(outputs.use_count(), 1);
  EXPECT_EQ(mapping.use_count(), 2);
  device_.ReleaseBatch();
  device_.write_rejected.acquire();
  EXPECT_TRUE(WaitUntil([&] { return mapping.use_count() == 1; }));
}

TEST_F(SchedulerTest, HungDownloadAbortsJobAndKeepsOutputLease) {
  device_.blocks_while_writing = true;
  StartScheduler({&device_, &host_}, {.watchdog = absl::Seconds(1)});
  auto outputs = std::make_shared<int>();
  EXPECT_TRUE(absl::IsAborted(Submit(64, {}, {}, {.lease = outputs}).get().status));
  EXPECT_EQ(outputs.use_count(), 2);
  device_.CompleteBatch();
  device_.write_rejected.acquire();
  EXPECT_TRUE(WaitUntil([&] { return outputs.use_count() == 1; }));
}

TEST_F(SchedulerTest, IdleDeviceIsProbed) {
  StartScheduler({&device_, &host_}, {.probe_interval = absl::Milliseconds(1)});
  device_.CompleteBatch();
  device_.CompleteBatch(absl::InternalError("gone"));
  EXPECT_TRUE(WaitUntil([&] { return GetFirstDeviceStats().state == DeviceState::kOutOfService; }));
  EXPECT_EQ(GetFirstDeviceStats().batches, 0);
}

// A GPU and a CPU that are both in service, with one thread each and equal tiles.
class SharedLoadTest : public SchedulerTest {
 protected:
  static constexpr size_t kTileWidth = 32 * kMiB;

  SharedLoadTest() { gpu_.hints = cpu_.hints = {.batch_bytes = 2 * kTileWidth}; }
  ~SharedLoadTest() override { scheduler_.reset(); }

  // At the prior throughputs, the CPU can finish one of ten tiles in time. The clock advances only
  // while that tile runs. Without `cpu_time`, the GPU must get all ten.
  std::string RunTenTiles(std::optional<absl::Duration> cpu_time = {}) {
    const uint64_t gpu_tile_count = GetFirstDeviceStats().tiles + (cpu_time ? 9 : 10);
    auto job = Submit(10 * kTileWidth);
    if (cpu_time) cpu_.AwaitBatch();
    for (int i = cpu_time ? 1 : 0; i < 10; ++i) gpu_.CompleteBatch();
    EXPECT_TRUE(WaitUntil([&] { return GetFirstDeviceStats().tiles == gpu_tile_count; }));
    if (cpu_time) {
      AdvanceClock(*cpu_time);
      cpu_.ReleaseBatch();
    }
    return job.get().devices;
  }

  FakeDevice gpu_{{.name = "gpu", .type = DeviceInfo::Type::kGpu}};
};

TEST_F(SharedLoadTest, SlowCpuGetsNoTilesUntilItsMeasurementExpires) {
  StartScheduler({&gpu_, &cpu_}, {.cpu_count = 16});
  EXPECT_EQ(RunTenTiles(absl::Seconds(1)), "gpu, cpu");
  EXPECT_EQ(RunTenTiles(), "gpu");
  AdvanceClock(absl::Minutes(1));
  EXPECT_EQ(RunTenTiles(absl::Seconds(1)), "gpu, cpu");
}

TEST_F(SharedLoadTest, LoneTileRunsOnFasterDevice) {
  StartScheduler({&gpu_, &cpu_}, {.cpu_count = 16});
  auto job = Submit(kTileWidth);
  gpu_.CompleteBatch();
  EXPECT_EQ(job.get().devices, "gpu");
  EXPECT_EQ(RunTenTiles(absl::Microseconds(100)), "gpu, cpu");
  job = Submit(kTileWidth);
  cpu_.CompleteBatch();
  EXPECT_EQ(job.get().devices, "cpu");
}

TEST_F(SharedLoadTest, SlowGpuLosesTilesToCpu) {
  StartScheduler({&gpu_, &cpu_}, {.cpu_count = 16});
  auto job = Submit(kTileWidth);
  gpu_.AwaitBatch();
  AdvanceClock(absl::Milliseconds(100));
  gpu_.ReleaseBatch();
  EXPECT_EQ(job.get().devices, "gpu");
  job = Submit(kTileWidth);
  cpu_.CompleteBatch();
  EXPECT_EQ(job.get().devices, "cpu");
}

TEST_F(SharedLoadTest, CpuIsCostedWithHostPlanAndRunsIt) {
  StartScheduler({&gpu_, &cpu_}, {.cpu_count = 16});
  const auto plan = std::make_shared<VerifiablePlan>(VerifiablePlan{.cost = 1e5});
  const Job job{plan, {{nullptr}}, {{nullptr}}, kTileWidth};
  scheduler_->Submit(job, [](const JobResult&) {});
  EXPECT_EQ(gpu_.CompleteBatch().at(0).plan, &plan->plan);

  Job job_with_host_plan = job;
  const auto host_plan = std::make_shared<VerifiablePlan>();
  job_with_host_plan.plan =
      std::make_shared<VerifiablePlan>(VerifiablePlan{.cost = 1e5, .host_plan = host_plan});
  scheduler_->Submit(job_with_host_plan, [](const JobResult&) {});
  EXPECT_EQ(cpu_.CompleteBatch().at(0).plan, &host_plan->plan);
}

TEST_F(SharedLoadTest, CpuGetsNoTilesIfGpuNeedsEveryCore) {
  StartScheduler({&gpu_, &cpu_}, {.cpu_count = tuning::kReservedCpusPerGpu});
  EXPECT_EQ(RunTenTiles(), "gpu");
}

TEST_F(SharedLoadTest, CpuSpreadsTileOverUnreservedCoresOnly) {
  cpu_.hints = {.max_concurrent_batches = 8, .batch_bytes = 2 * kTileWidth, .min_split_bytes = 1};
  StartScheduler({&gpu_, &cpu_}, {.cpu_count = tuning::kReservedCpusPerGpu + 2});
  auto job = Submit(5 * kTileWidth);
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(cpu_.AwaitBatch(), ElementsAre(Field(&Tile::bytes, kTileWidth / 2)));
  }
  for (int i = 0; i < 4; ++i) gpu_.CompleteBatch();
  for (int i = 0; i < 2; ++i) cpu_.ReleaseBatch();
  EXPECT_EQ(job.get().devices, "gpu, cpu");
}

}  // namespace
}  // namespace parityd::testing
