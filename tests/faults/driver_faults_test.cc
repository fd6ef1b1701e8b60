// The OpenCL device and the verifier, without the daemon, on a driver that is faulty or unusual.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/verification/batch_verifier.h"
#include "tests/engine/strided_job.h"
#include "tests/faults/faulty_opencl.h"
#include "tests/support/opencl.h"

namespace parityd::testing {
namespace {

using enum OpenClFault;
using enum StridedShape::Order;

class TransferFaultsTest : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    device_ = OpenClDevice::Open(GetTestDevice(), {.memory_bytes = 96 * kMiB}).value();
  }
  static void TearDownTestSuite() { device_.reset(); }
  void TearDown() override { InjectFault(kNone); }

  absl::Status RunJob(const StridedJob& job, TileVerification verification) {
    const Device::Pin pin = device_->PinMemory(job.pages(), job.memory().size()).value();
    job.EraseOutputs();
    Tile tile = job.MakeTile();
    verification.equations = &plan_.equations;
    OutputWriteGuard allow_all;
    const absl::Status status =
        RunVerifiedBatch(*device_, {&tile, 1}, {&verification, 1}, allow_all).status();
    was_rerun_ = verification.rerun_on_private_copy;
    return status;
  }

  // Injects the fault into each command in turn. New data keeps stale buffers from being correct.
  void ExpectFaultIsDetected(OpenClFault fault, const StridedShape& shape,
                             const TileVerification& verification) {
    for (int command = 0;; ++command) {
      SCOPED_TRACE(absl::StrFormat("fault %d, command %d, %d stripes of %d bytes",
                                   std::to_underlying(fault), command, shape.stripe_count,
                                   shape.shard_bytes));
      const StridedJob job(code_, plan_, shape, ++seed_);
      InjectFault(fault, command);
      const absl::Status status = RunJob(job, verification);
      EXPECT_TRUE(!status.ok() || job.HasExpectedBytes());
      detected_count_ += !status.ok() || was_rerun_ ? 1 : 0;
      if (IsFaultPending()) {
        EXPECT_TRUE(status.ok() && !was_rerun_) << status;
        return;
      }
    }
  }

  static inline std::unique_ptr<Device> device_;
  const CodeSpec code_{"rs-simd16", 4, 3};
  const VerifiablePlan plan_ =
      MakeVerifiablePlan({.code = code_, .input_indexes = {0, 2, 4, 6}, .output_indexes = {1, 3}});
  uint64_t seed_ = 0;
  bool was_rerun_ = false;
  int detected_count_ = 0;
};

// The shapes cover linear, rectangular and staged transfers, with and without gaps.
TEST_F(TransferFaultsTest, NoFaultCausesAWrongResult) {
  for (const StridedShape& shape : {StridedShape{40000, 1},
                                    {512, 200, kPacked},
                                    {1206, 60, kStripeMajor},
                                    {12, 3000, kStripeMajor},
                                    {512, 100, kShardMajor, 0, 100}}) {
    for (const bool shared : {false, true}) {
      detected_count_ = 0;
      for (const OpenClFault fault : {kFlipUpload, kFlipDownload, kDropLaunch, kDropTransfer,
                                      kSwapHalves, kRejectCommand, kSwapShardOffsets}) {
        ExpectFaultIsDetected(fault, shape, {.shared = shared});
      }
      EXPECT_GE(detected_count_, 15);
    }
  }
}

TEST_F(TransferFaultsTest, ALostDownloadIsDetectedWhenTheCallerVerifiesOutputs) {
  ExpectFaultIsDetected(kDropTransfer, {80000, 1},
                        {.shared = true, .caller_verifies_outputs = true});
  EXPECT_GE(detected_count_, 3);
}

// A gap may belong to another job, so a mismatch there is not evidence of a device fault.
TEST_F(TransferFaultsTest, AMismatchInAnUploadWithGapsCausesARerunEvenInPrivateMemory) {
  const StridedJob job(code_, plan_, {512, 100, kPacked, 8}, 1);
  InjectFault(kFlipUpload);
  EXPECT_EQ(RunJob(job, {}), absl::OkStatus());
  EXPECT_TRUE(was_rerun_);
  EXPECT_TRUE(job.HasExpectedBytes());
}

class VendorTest : public ::testing::Test {
 protected:
  void TearDown() override {
    unsetenv("PARITYD_FAULTS");
    std::filesystem::remove(path_);
  }

  FoundDevice FindDeviceWith(const char* behaviors) {
    std::ofstream(path_) << behaviors;
    setenv("PARITYD_FAULTS", path_.c_str(), /*replace=*/1);
    return FindOpenClDevices().devices.at(0);
  }

  const std::string path_ = absl::StrFormat("%s/parityd-faults-%d", ::testing::TempDir(), getpid());
};

TEST_F(VendorTest, ThePciAddressOfAnAmdGpuComesFromItsTopology) {
  EXPECT_EQ(FindDeviceWith("gpu amd").pci_address, "0000:c1:02.3");
}

TEST_F(VendorTest, OnlyAnIntegratedGpuHasABoundedPoolInHostMemory) {
  if (GetTestDevice().nvidia_generation > 0) GTEST_SKIP() << "the device is a real discrete GPU";
  const FoundDevice integrated = FindDeviceWith("gpu");
  const OpenClOptions bounded{.max_default_host_pool_bytes = 32 * kMiB};
  EXPECT_EQ(OpenClDevice::Open(integrated, bounded).value()->info().host_pool_bytes, 32 * kMiB);
  const auto discrete =
      OpenClDevice::Open(FindDeviceWith("gpu discrete"), {.memory_bytes = 32 * kMiB}).value();
  EXPECT_EQ(discrete->info().host_pool_bytes, 0);
}

TEST_F(VendorTest, PinningKeepsTheContentsAndAllocatesNoMemoryOnADiscreteIntelGpu) {
  for (const auto& [behaviors, expected_buffer_count] :
       {std::pair{"gpu discrete intel", 0}, {"gpu discrete amd", 1}}) {
    const auto device =
        OpenClDevice::Open(FindDeviceWith(behaviors), {.memory_bytes = 32 * kMiB}).value();
    const std::shared_ptr<uint8_t> memory = MapPages(kMiB);
    std::fill_n(memory.get(), kMiB, 7);
    const size_t initial_count = GetHostPointerBufferCount();
    const Device::Pin pin = device->PinMemory(memory, kMiB).value();
    EXPECT_EQ(GetHostPointerBufferCount() - initial_count, expected_buffer_count) << behaviors;
    EXPECT_EQ(std::count(memory.get(), memory.get() + kMiB, 7), kMiB) << behaviors;
  }
}

}  // namespace
}  // namespace parityd::testing
