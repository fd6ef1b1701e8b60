// OpenCL device discovery, kernel validation, transfer layout and digest decoding.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <deque>

#include "absl/strings/str_replace.h"
#include "engine/devices/opencl/pass.h"
#include "engine/verification/health_check_job.h"
#include "tests/support/opencl.h"
#include "tests/support/stripes.h"

namespace parityd::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr size_t kKiB = 1024;

FoundDevice MakeGpu(const char* platform, const char* uuid, const char* pci,
                    double performance_score = 1) {
  return {.info = {.name = "one model", .type = DeviceInfo::Type::kGpu, .platform = platform},
          .uuid = uuid,
          .pci_address = pci,
          .performance_score = performance_score};
}

TEST(DiscoveryTest, EachGpuIsListedOnceInDescendingScore) {
  FoundDevice broken = MakeGpu("old", "a", "");
  broken.unusable_reason = "CL_DEVICE_COMPILER_AVAILABLE is false";
  const FoundDevice cpu{.info = {.platform = "pocl"}, .performance_score = 99};
  const auto devices =
      MergeAndRank({cpu, broken, MakeGpu("new", "a", "01:00"), MakeGpu("other", "", "01:00"),
                    MakeGpu("new", "b", "02:00", 5), MakeGpu("new", "c", "02:00", 4),
                    MakeGpu("bare", "", "", 3), MakeGpu("bare", "", "", 2)});
  std::vector<std::string> listed;
  listed.reserve(devices.size());
  for (const FoundDevice& device : devices) {
    listed.push_back(device.info.id + " " + device.info.platform + device.uuid);
  }
  EXPECT_THAT(listed, ElementsAre("opencl:0 newb", "opencl:1 newc", "opencl:2 bare",
                                  "opencl:3 bare", "opencl:4 newa", "opencl:5 pocl"));
}

// CL_DEVICE_TOPOLOGY_AMD omits the PCI domain.
TEST(DiscoveryTest, GpusOfOnePlatformMayShareAPciAddress) {
  EXPECT_EQ(MergeAndRank({MakeGpu("rocm", "", "01:00"), MakeGpu("rocm", "", "01:00")}).size(), 2);
}

OpenClOptions MakeOptionsWithSourceEdit(const char* text, const char* replacement) {
  return {.memory_bytes = 96 << 20, .source = [=](std::string_view file) {
            return absl::StrReplaceAll(std::string(kernel::Source(file)), {{text, replacement}});
          }};
}

TEST(KernelValidationTest, AWrongKernelFailsOpen) {
  const auto device =
      OpenClDevice::Open(GetTestDevice(), MakeOptionsWithSourceEdit("0x33333333", "0x33333331"));
  EXPECT_THAT(device.status().ToString(), HasSubstr("failed the self-test"));
}

TEST(KernelValidationTest, AWrongChecksumKernelFailsTheHealthChecks) {
  const auto device = OpenClDevice::Open(GetTestDevice(), MakeOptionsWithSourceEdit(
                                                              "crc ^= crcs[i];", "crc += crcs[i];"))
                          .value();
  EXPECT_TRUE(absl::IsDataLoss(RunHealthChecks(*device)));
}

TEST(KernelValidationTest, AFailedBuildNamesTheCallTheDeviceTheErrorAndTheLine) {
  const auto device =
      OpenClDevice::Open(GetTestDevice(), MakeOptionsWithSourceEdit("0x33333333", "no_such_name"));
  EXPECT_THAT(device.status().ToString(),
              AllOf(HasSubstr("clBuildProgram"), HasSubstr(GetTestDevice().info.name),
                    HasSubstr("CL_BUILD_PROGRAM_FAILURE"), HasSubstr("no_such_name")));
}

TEST(KernelValidationTest, AWrongTensorKernelFallsBackToThePortableOne) {
  const FoundDevice& found = GetTestDevice();
  OpenClOptions options = MakeOptionsWithSourceEdit("0x5410", "0x5401");
  if (found.nvidia_generation == 0) GTEST_SKIP() << "the device has no tensor kernel to reject";
  const auto device = OpenClDevice::Open(found, options).value();
  EXPECT_THAT(device->info().kernels, ElementsAre("portable", "fft"));
  EXPECT_THAT(device->rejections(), ElementsAre(HasSubstr("failed the self-test")));
}

class TransferLayoutTest : public ::testing::Test {
 protected:
  TransferLayoutTest() { pinned_.Add(memory_); }

  std::vector<Transfer> LayOutShards(TransferLayout::Direction direction,
                                     const std::vector<Indexes>& tiles, size_t pitch,
                                     size_t width) {
    TransferLayout layout(direction, staging_, size_t{1} << 30, pinned_);
    for (const Indexes& rows : tiles) {
      std::vector<const uint8_t*> shards;
      for (const uint32_t row : rows) shards.push_back(GetAddress(row * pitch));
      device_offsets_.resize(rows.size());
      layout.AddShards(shards, 0, width, device_offsets_);
    }
    return layout.GetAllTransfers();
  }
  uint8_t* GetAddress(size_t offset) { return memory_.data() + offset; }

  static constexpr size_t kDirectOffset = 64 * kKiB;  // The end of the staging.
  Shard memory_ = Shard(8192 * kKiB);
  Shard staging_ = Shard(kDirectOffset);
  PinnedRanges pinned_;
  Indexes device_offsets_;
};

using enum TransferLayout::Direction;

TEST_F(TransferLayoutTest, AdjacentShardsShareATransferAcrossJobs) {
  EXPECT_THAT(LayOutShards(kUpload, {{0, 1, 2}, {3, 4}}, 32 * kKiB, 32 * kKiB),
              ElementsAre(Transfer{GetAddress(0), kDirectOffset, 160 * kKiB}));
}

TEST_F(TransferLayoutTest, AColumnOrEvenlySpacedJobsAreOneRectangle) {
  const Transfer rectangle{GetAddress(0), kDirectOffset, 32 * kKiB, 3, 96 * kKiB};
  EXPECT_THAT(LayOutShards(kDownload, {{0, 1, 2}}, 96 * kKiB, 32 * kKiB), ElementsAre(rectangle));
  EXPECT_THAT(LayOutShards(kDownload, {{0, 1}, {6, 7}, {12, 13}}, 32 * kKiB, 32 * kKiB),
              ElementsAre(Transfer{GetAddress(0), kDirectOffset, 64 * kKiB, 3, 192 * kKiB}));
}

TEST_F(TransferLayoutTest, LongTransfersAreSplitByBytesOrByRows) {
  std::vector<Transfer> transfers = {{GetAddress(0), 0, 1000}, {GetAddress(2000), 1000, 30}};
  EXPECT_EQ(SplitTransfers(transfers, 2000), transfers);
  EXPECT_THAT(SplitTransfers(transfers, 600),
              ElementsAre(Transfer{GetAddress(0), 0, 512}, Transfer{GetAddress(512), 512, 488},
                          Transfer{GetAddress(2000), 1000, 30}));
  transfers = {{GetAddress(0), 16, 50, 9, 80}};
  EXPECT_THAT(SplitTransfers(transfers, 300),
              ElementsAre(Transfer{GetAddress(0), 16, 50, 4, 80},
                          Transfer{GetAddress(320), 216, 50, 5, 80}));
  transfers = {{GetAddress(0), 0, 1024, 2, 2000}};
  EXPECT_THAT(SplitTransfers(transfers, 800),
              ElementsAre(Transfer{GetAddress(0), 0, 1024, 1, 2000},
                          Transfer{GetAddress(2000), 1024, 512, 1, 2000},
                          Transfer{GetAddress(2512), 1536, 512, 1, 2000}));
}

TEST_F(TransferLayoutTest, OnlyAnUploadMayIncludeAGap) {
  EXPECT_THAT(LayOutShards(kUpload, {{0, 1, 3}}, 32 * kKiB, 32 * kKiB),
              ElementsAre(Transfer{GetAddress(0), kDirectOffset, 128 * kKiB}));
  EXPECT_THAT(device_offsets_,
              ElementsAre(kDirectOffset, kDirectOffset + 32 * kKiB, kDirectOffset + 96 * kKiB));
  EXPECT_THAT(LayOutShards(kDownload, {{0, 1, 3}}, 32 * kKiB, 32 * kKiB),
              ElementsAre(Transfer{GetAddress(0), kDirectOffset, 64 * kKiB},
                          Transfer{GetAddress(96 * kKiB), 2 * kDirectOffset, 32 * kKiB}));
}

TEST_F(TransferLayoutTest, SmallScatteredShardsGoThroughTheStaging) {
  memory_[900 * kKiB] = 7;
  EXPECT_THAT(LayOutShards(kUpload, {{5, 900, 2}}, kKiB, 64),
              ElementsAre(Transfer{staging_.data(), 0, 192}));
  EXPECT_EQ(staging_[device_offsets_[1]], 7);
}

TEST_F(TransferLayoutTest, StridedShardsNeedOneTransferForEachRun) {
  const auto lay_out = [&](TransferLayout::Direction direction, const Indexes& offsets,
                           size_t width, size_t stride) {
    TransferLayout layout(direction, staging_, size_t{1} << 30, pinned_);
    std::vector<const uint8_t*> shards;
    for (const uint32_t offset : offsets) shards.push_back(GetAddress(offset));
    ShardRuns runs = layout.FindRuns({shards, 0, width, 1000, stride});
    layout.AddRuns(runs);
    return layout.GetAllTransfers();
  };
  EXPECT_THAT(lay_out(kDownload, {24, 0, 12}, 12, 36),
              ElementsAre(Transfer{GetAddress(0), kDirectOffset, 36000}));
  EXPECT_THAT(lay_out(kDownload, {0, 512}, 512, 1024),
              ElementsAre(Transfer{GetAddress(0), kDirectOffset, 1024000}));
  EXPECT_THAT(lay_out(kDownload, {0, 512}, 512, 1025),
              ElementsAre(Transfer{GetAddress(0), kDirectOffset, 1024, 1000, 1025}));
  EXPECT_THAT(lay_out(kUpload, {0, 24}, 12, 48),
              ElementsAre(Transfer{GetAddress(0), kDirectOffset, 47988}));
  EXPECT_THAT(lay_out(kDownload, {0, 24}, 12, 48),
              ElementsAre(Transfer{staging_.data(), 0, 24000}));
  EXPECT_THAT(lay_out(kDownload, {0, 600000, 1200000}, 512, 512),
              ElementsAre(Transfer{GetAddress(0), kDirectOffset, 512000, 3, 600000}));
}

TEST(DigestReaderTest, EveryNonceIsVerified) {
  std::array<kernel::Digest, 3> digests{};
  std::array<kernel::Checksum, 2> checksums{};
  std::vector<uint32_t*> nonces;
  nonces.reserve(digests.size() + checksums.size());
  for (kernel::Digest& digest : digests) nonces.push_back(&digest.checksum.nonce);
  for (kernel::Checksum& checksum : checksums) nonces.push_back(&checksum.nonce);
  for (uint32_t next = 7; uint32_t* nonce : nonces) *nonce = next++;
  const auto read_digests = [&] {
    DigestReport report;
    return DigestReader().Read({7, digests, checksums}, report);
  };
  ASSERT_TRUE(read_digests());
  for (uint32_t* nonce : nonces) {
    const uint32_t original = std::exchange(*nonce, 0);
    EXPECT_FALSE(read_digests());
    *nonce = original;
  }
}

TEST_F(TransferLayoutTest, JobsWithDifferentErasuresShareEveryLaunch) {
  const CodeSpec code{"leopard16", 10, 4};
  const Shards stripe = MakeSeededShards(14, 64, 1);
  Shard download_staging(kDirectOffset);
  Pass pass({size_t{1} << 24, size_t{1} << 24}, staging_, download_staging, pinned_);
  std::deque<ShardPlan> shard_plans;
  std::deque<BoundPlan> jobs;
  std::deque<Tile> tiles;
  for (uint32_t first = 0; first < 7; ++first) {
    const Indexes lost = MakeIndexRange(first, 4);
    shard_plans.push_back(
        MakeShardPlan(
            {.code = code, .input_indexes = GetComplement(14, lost), .output_indexes = lost},
            {.butterfly = 16})
            .value());
    ASSERT_TRUE(pass.TryAdd(
        tiles.emplace_back(jobs.emplace_back(shard_plans.back(), stripe).MakeFullTile()), {0, 64},
        MultiplyChoice()));
  }
  const std::vector<Launch> launches = pass.FinalizeLaunches();
  ASSERT_EQ(launches.size(), 5);  // Gather, expand, multiply, scatter, digest.
  for (const Launch& launch : launches) EXPECT_EQ(launch.task_count, 7);
}

}  // namespace
}  // namespace parityd::testing
