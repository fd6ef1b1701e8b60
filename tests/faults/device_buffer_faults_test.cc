// Device buffers when a device, a client or the daemon fails.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>
#include <thread>

#include "engine/devices/digest_report.h"
#include "tests/faults/device_buffer_fixture.h"

namespace parityd::testing {
namespace {

// Its encode launches gather, expand, multiply, scatter and digest.
const CodeSpec kMatrixCode{"isal-cauchy8", 4, 2};
constexpr int kScatterLaunch = 3;
constexpr int kDigestLaunch = 4;

pid_t StartBench(const std::string& address, const std::string& operation, const char* seconds) {
  std::vector<std::string> words = {GetProgramDirectory() / "parityctl",
                                    "--server=" + address,
                                    "bench",
                                    "--transport=device",
                                    "--op=" + operation,
                                    "--data=2",
                                    "--parity=1",
                                    "--shard-size=64",
                                    std::string("--seconds=") + seconds};
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  pid_t pid = 0;
  if (posix_spawn(&pid, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0) {
    throw std::runtime_error("cannot start " + words[0]);
  }
  return pid;
}

// Flips a bit of a fingerprint in every pass, as a device with broken arithmetic would.
class MiscomputingDevice final : public Device {
 public:
  explicit MiscomputingDevice(Device& device) : device_(device) {}

  const DeviceInfo& info() const override { return device_.info(); }
  BatchingHints batching_hints() const override { return device_.batching_hints(); }
  CostModel costs() const override { return device_.costs(); }
  absl::StatusOr<StageSeconds> RunBatch(std::span<Tile> batch, OutputWriteGuard& guard) override {
    CorruptingGuard corrupting(guard);
    return device_.RunBatch(batch, corrupting);
  }

 private:
  struct CorruptingGuard final : OutputWriteGuard {
    explicit CorruptingGuard(OutputWriteGuard& guard) : inner(guard) {}
    void OnPassSubmitted(std::span<const DigestReport> reports) override {
      inner.OnPassSubmitted(reports);
    }
    absl::Status AllowWrites(std::span<const DigestReport> reports) override {
      std::vector<DigestReport> corrupt(std::from_range, reports);
      if (!corrupt.empty()) corrupt[0].fingerprints.back()[0] ^= 1;
      return inner.AllowWrites(corrupt);
    }
    void FinishWrites(std::span<const DigestReport> reports) override {
      inner.FinishWrites(reports);
    }

    OutputWriteGuard& inner;
  };

  Device& device_;
};

TEST_F(DeviceBufferTest, ADeviceThatAlsoFailsOnPrivateDataLeavesService) {
  const auto daemon = StartDaemon(
      absl::Minutes(1), [](Device& device, std::span<Tile> batch,
                           std::span<TileVerification> verifications, OutputWriteGuard& guard) {
        MiscomputingDevice miscomputing(device);
        return RunVerifiedBatch(miscomputing, batch, verifications, guard);
      });
  const auto client = daemon->Connect({.shared_pool_bytes = 0});
  EXPECT_THAT(DeviceStripe(*client, kMatrixCode, 5000).Encode(*client),
              IsError(absl::StatusCode::kInternal, "violate the code's equations"));
  EXPECT_EQ(GetDeviceStats(*client).failed_checks(), 1);
}

TEST_F(DeviceBufferTest, CallsFailWhileTheDeviceIsOutOfServiceOrCannotImportAgain) {
  if (UsesRealGpu()) GTEST_SKIP() << "it needs the layer's import";
  const DeviceStripe stripe(*client_, kMatrixCode, 5000);
  SetBehaviors("import error");
  EXPECT_THAT(stripe.Encode(*client_), IsError(absl::StatusCode::kInternal, "CL_OUT_OF_RESOURCES"));
  EXPECT_THAT(stripe.Encode(*client_), IsError(absl::StatusCode::kInternal, "out of service"));
  SetBehaviors("import full");
  EXPECT_TRUE(WaitForService(*client_));
  EXPECT_THAT(stripe.Encode(*client_), IsError(absl::StatusCode::kNotFound, "allocate another"));
  SetBehaviors("import");
  EXPECT_EQ(DeviceStripe(*client_, kMatrixCode, 5000).Encode(*client_), absl::OkStatus());
}

TEST_F(DeviceBufferTest, AFailedCheckFailsOnlyItsCall) {
  const DeviceStripe stripe(*client_, kMatrixCode, 5000);
  const v1::DeviceStats before = GetDeviceStats(*client_);
  InjectFault(OpenClFault::kDropLaunch, kScatterLaunch);
  EXPECT_THAT(stripe.Encode(*client_), IsError(absl::StatusCode::kInternal, "failed its check"));
  EXPECT_EQ(GetDeviceStats(*client_).disputed_tiles(), before.disputed_tiles() + 1);
  EXPECT_EQ(GetDeviceStats(*client_).failed_checks(), before.failed_checks());
  EXPECT_EQ(stripe.Encode(*client_), absl::OkStatus());
  EXPECT_TRUE(stripe.IsIntact());
}

TEST_F(DeviceBufferTest, AFaultyTransferOfHostShardsFailsTheCall) {
  for (const auto& [fault, locations] : {std::pair(OpenClFault::kFlipUpload, "hhhh00"),
                                         {OpenClFault::kFlipEveryOutputDownload, "0000hh"}}) {
    const DeviceStripe stripe(*client_, kMatrixCode, 100'000, locations);
    InjectFault(fault);
    EXPECT_THAT(stripe.Encode(*client_), IsError(absl::StatusCode::kInternal, "failed its check"));
    InjectFault(OpenClFault::kNone);
  }
}

TEST_F(DeviceBufferTest, ALostShardTableOverwritesNoInput) {
  // The previous table's parity offsets lie in the data shards of the larger stripe.
  const DeviceStripe previous(*client_, kMatrixCode, 5000);
  const DeviceStripe stripe(*client_, kMatrixCode, 7000);
  ASSERT_EQ(previous.Encode(*client_), absl::OkStatus());
  InjectFault(OpenClFault::kDropTableUpload);
  EXPECT_THAT(stripe.Encode(*client_), IsError(absl::StatusCode::kInternal, "shard tables"));
  ASSERT_TRUE(WaitForService(*client_));
  EXPECT_EQ(stripe.Encode(*client_), absl::OkStatus());
  EXPECT_TRUE(stripe.IsIntact());
}

TEST_F(DeviceBufferTest, AClientThatWritesDuringItsCallsCausesNoDeviceFault) {
  const DeviceStripe stripe(*client_, kMatrixCode, 50'000);
  const uint64_t initial_fault_count = CountFaults(*client_);
  std::jthread writer([&](const std::stop_token& stop) {
    for (uint8_t value = 0; !stop.stop_requested(); ++value) {
      stripe.WriteShard(0, Shard(100, value));
      absl::SleepFor(absl::Microseconds(100));
    }
  });
  for (int i = 0; i < 20; ++i) {
    EXPECT_THAT(stripe.Encode(*client_),
                ::testing::AnyOf(absl::OkStatus(),
                                 IsError(absl::StatusCode::kInternal, "failed its check")));
  }
  EXPECT_EQ(CountFaults(*client_), initial_fault_count);
}

TEST_F(DeviceBufferTest, ADeviceFaultFailsTheCallAndBuffersSurviveTheNewContext) {
  DeviceStripe stripe(*client_, kMatrixCode, 5000);
  for (const auto& [fault, skip_count] :
       {std::pair(OpenClFault::kDropLaunch, kDigestLaunch), {OpenClFault::kRejectCommand, 2}}) {
    const uint64_t recovery_count = GetDeviceStats(*client_).recoveries();
    InjectFault(fault, skip_count);
    EXPECT_THAT(stripe.Encode(*client_), IsError(absl::StatusCode::kInternal, "cannot move"));
    ASSERT_TRUE(WaitForService(*client_));
    EXPECT_EQ(GetDeviceStats(*client_).recoveries(), recovery_count + 1);
    EXPECT_EQ(stripe.Encode(*client_), absl::OkStatus());
    EXPECT_TRUE(stripe.IsIntact());
  }
  EXPECT_EQ(client_->GetStats().value().devices(1).tiles(), 0) << "the CPU ran a tile";
  EXPECT_TRUE(FreeAndWait(stripe.buffers['0']));
}

TEST_F(DeviceBufferTest, AHungKernelKeepsOnlyItsOwnMemoryAndARestartKeepsNone) {
  auto daemon = StartDaemon(absl::Seconds(1));
  const auto client =
      daemon->Connect({.connect_timeout = absl::Seconds(1), .shared_pool_bytes = 0});
  DeviceStripe hung(*client, kMatrixCode, 5000, "000011");
  DeviceStripe other(*client, kMatrixCode, 5000, "01");
  InjectFault(OpenClFault::kHangKernel, kScatterLaunch);
  EXPECT_THAT(hung.Encode(*client), IsError(absl::StatusCode::kAborted, "invalidated"));
  EXPECT_THAT(hung.Encode(*client), IsError(absl::StatusCode::kFailedPrecondition, "invalidated"));
  // A real driver may block the whole process while one queue is blocked.
  if (UsesRealGpu()) ReleaseHungCalls();
  const size_t free_bytes = GetFreeGpuBytes();
  hung.buffers.erase('1');
  if (!UsesRealGpu()) {
    EXPECT_EQ(GetFreeGpuBytes(), free_bytes) << "a kernel may still write that memory";
  }

  EXPECT_TRUE(WaitForService(*client));
  EXPECT_EQ(other.Encode(*client), absl::OkStatus());
  EXPECT_TRUE(other.IsIntact());
  EXPECT_TRUE(FreeAndWait(other.buffers['1']));
  const size_t hung_free_bytes = GetFreeGpuBytes();
  ReleaseHungCalls();
  if (!UsesRealGpu()) {
    EXPECT_TRUE(WaitForFreeGpuBytes(hung_free_bytes + 1));
  }

  daemon.reset();
  EXPECT_THAT(client->Verify({"isal-cauchy8", 1, 1}, other.GetInputs({0, 2})).status().code(),
              absl::StatusCode::kUnavailable);
  EXPECT_EQ(ReadBuffer(*other.buffers['0'], 0, 5000), other.expected[0]);
  EXPECT_TRUE(FreeAndWait(other.buffers['0']));
  EXPECT_TRUE(FreeAndWait(hung.buffers['0']));
}

TEST_F(DeviceBufferTest, BenchRunsInAnotherProcess) {
  int status = -1;
  waitpid(StartBench(daemon_->address(), "reconstruct", "0.05"), &status, 0);
  EXPECT_EQ(status, 0);
  const TestDaemon without_gpu;
  waitpid(StartBench(without_gpu.address(), "encode", "0.05"), &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 3);
}

TEST_F(DeviceBufferTest, KilledClientsLeakNoMemoryAndHarmNoOther) {
  const DeviceStripe stripe(*client_, kMatrixCode, 5000);
  const auto get_stats = [&] { return client_->GetStats().value(); };
  ASSERT_TRUE(WaitUntil([&] { return get_stats().shared_regions() == 2; }));
  const uint64_t initial_fault_count = CountFaults(*client_);
  const size_t free_bytes = GetFreeGpuBytes();
  for (int round = 0; round < (UsesRealGpu() ? 3 : 1); ++round) {
    const uint64_t job_count = get_stats().jobs_succeeded();
    const pid_t pid = StartBench(daemon_->address(), "encode", "60");
    bool has_exited = false;
    WaitUntil([&] {
      has_exited = waitpid(pid, nullptr, WNOHANG) == pid;
      absl::SleepFor(absl::Milliseconds(20));
      return has_exited || get_stats().jobs_succeeded() > job_count + 50;
    });
    ASSERT_FALSE(has_exited);
    EXPECT_EQ(stripe.Encode(*client_), absl::OkStatus());
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    EXPECT_TRUE(stripe.IsIntact());
  }
  EXPECT_TRUE(WaitUntil([&] { return get_stats().shared_regions() == 2; }));
  // A real driver allocates a little for itself. Each client had over 16 MiB.
  EXPECT_TRUE(WaitForFreeGpuBytes(free_bytes - 8 * kMiB));
  EXPECT_EQ(CountFaults(*client_), initial_fault_count);
}

}  // namespace
}  // namespace parityd::testing
