// One suite for every device and kernel variant.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <thread>

#include "absl/strings/str_format.h"
#include "engine/devices/cpu/cpu_device.h"
#include "engine/devices/reference_device.h"
#include "tests/engine/strided_job.h"
#include "tests/support/opencl.h"
#include "tests/support/stripes.h"

namespace parityd::testing {
namespace {

constexpr CostModel kNeverTransform{.butterfly = 1e12};
constexpr CostModel kAlwaysTransform{.butterfly = 0, .transform_slot = 0};

std::vector<std::string> ListVariants() {
  std::vector<std::string> names = {"reference", "opencl:tensor-emulated", "opencl:small-memory"};
  for (const auto& kernel : ListMultiplyKernels(GetTestDevice())) {
    names.push_back("opencl:" + kernel);
  }
  for (const auto& kernel : ListCpuKernelNames()) names.push_back("cpu:" + kernel);
  return names;
}

std::unique_ptr<Device> OpenVariant(const std::string& variant) {
  const std::string kernel = variant.substr(variant.find(':') + 1);
  if (variant == "reference") return std::make_unique<ReferenceDevice>();
  if (variant.starts_with("cpu:")) return OpenCpuDevice({.kernel = kernel}).value();
  const auto options = kernel == "small-memory" ? OpenClOptions{.memory_bytes = 96 << 20}
                                                : OpenClOptions{.multiply = kernel};
  auto device = OpenClDevice::Open(GetTestDevice(), options);
  EXPECT_TRUE(device.ok()) << device.status();
  return std::move(device).value();
}

class DeviceTest : public ::testing::TestWithParam<std::string> {
 protected:
  static void TearDownTestSuite() { devices_.clear(); }

  static Device& device() {
    auto& device = devices_[GetParam()];
    if (!device) device = OpenVariant(GetParam());
    return *device;
  }

  // On a CPU, the emulation is thousands of times slower than the tensor instructions.
  static bool IsSlow() {
    return GetParam() == "opencl:tensor-emulated" && !GetTestDevice().info.is_gpu();
  }

  static void Run(std::span<Tile> tiles) {
    const auto result = device().Run(tiles);
    ASSERT_TRUE(result.ok()) << result.status();
  }

  static void ExpectVector(const TestVector& vector, const CostModel& costs) {
    const CodeSpec& code = vector.code;
    const ShardPlan shard_plan = MakeShardPlan({.code = code,
                                                .input_indexes = MakeIndexRange(0, code.k),
                                                .output_indexes = MakeIndexRange(code.k, code.m)},
                                               costs)
                                     .value();
    const Shards data = MakeSeededShards(code.k, vector.shard_bytes, vector.seed);
    BoundPlan work(shard_plan, data);
    Tile tile = work.MakeFullTile();
    Run({&tile, 1});
    EXPECT_EQ(ComputeSha256(work.outputs), vector.parity_sha256) << vector.Name();
  }

 private:
  static inline std::map<std::string, std::unique_ptr<Device>> devices_;
};

TEST_P(DeviceTest, VectorsByMatrix) {
  const std::vector<TestVector> vectors = LoadTestVectors();
  ASSERT_EQ(vectors.size(), 115);
  for (const TestVector& vector : vectors) {
    if (IsSlow() && vector.code.name != "leopard16") continue;
    const size_t entry_count = size_t{vector.code.k} * vector.code.m;
    if (entry_count > 1 << 22 || entry_count * vector.shard_bytes > 1 << 29) continue;
    ExpectVector(vector, kNeverTransform);
  }
}

TEST_P(DeviceTest, VectorsByTransform) {
  if (GetParam() == "reference" || IsSlow())
    GTEST_SKIP() << "this variant has no separate transform kernel";
  for (const TestVector& vector : LoadTestVectors()) {
    if (!CheckCode(vector.code).value()->field().has_cantor_basis()) continue;
    ExpectVector(vector, kAlwaysTransform);
  }
}

// Unrelated jobs, split at random, share each batch.
TEST_P(DeviceTest, RandomBatchesMatchTheReference) {
  std::mt19937_64 random(7);
  for (int round = 0; round < (IsSlow() ? 2 : 25); ++round) {
    struct Job {
      Shards stripe;
      ShardPlan shard_plan;
      std::optional<BoundPlan> work;
      std::string name;
    };
    std::deque<Job> jobs;
    std::vector<Tile> tiles;
    for (int i = 0; i < 8; ++i) {
      const CodeSpec code = ChooseRandomCode(random, i == 0 ? 300 : 40);
      const size_t bytes = ChooseRandomShardBytes(random, code, i == 0 ? 300 : 5000);
      const Indexes lost = SampleIndexes(random, code.shard_count(), 1 + random() % code.m);
      const Indexes outputs(lost.begin(), lost.end() - static_cast<int>(random() % lost.size()));
      auto shard_plan = MakeShardPlan(
          {.code = code,
           .input_indexes = GetComplement(code.shard_count(), lost),
           .output_indexes = outputs},
          std::array{kNeverTransform, kAlwaysTransform, device().costs()}[random() % 3]);
      if (absl::IsFailedPrecondition(shard_plan.status())) continue;
      Job& job = jobs.emplace_back(
          Job{MakeReferenceStripe(code, bytes, random()), std::move(shard_plan).value()});
      job.name =
          absl::StrFormat("round %d: %s %d+%d x %d", round, code.name, code.k, code.m, bytes);
      job.work.emplace(job.shard_plan, job.stripe);
      for (size_t offset = 0; offset < bytes; offset += tiles.back().bytes) {
        tiles.push_back(
            job.work->MakeTile(offset, std::min(bytes - offset, (1 + random() % 60) * 64)));
      }
    }
    std::ranges::shuffle(tiles, random);
    Run(tiles);
    for (const Tile& tile : tiles) EXPECT_TRUE(tile.consistent) << "round " << round;
    for (const Job& job : jobs) {
      EXPECT_TRUE(job.work->outputs == SelectShards(job.stripe, job.shard_plan.output_indexes))
          << job.name;
    }
  }
}

TEST_P(DeviceTest, OneFlippedBitFailsOnlyItsOwnTile) {
  const CodeSpec code{"rs-simd16", 6, 3};
  const ShardPlan verify =
      MakeShardPlan({.code = code, .input_indexes = MakeIndexRange(0, 9)}, {}).value();
  for (const size_t offset : {0, 63, 64, 127, 128, 133}) {
    Shards stripe = MakeReferenceStripe(code, 134, offset);
    stripe[offset % 9][offset] ^= 1 << offset % 8;
    const BoundPlan work(verify, stripe);
    std::array tiles = {work.MakeTile(0, 64), work.MakeTile(64, 64), work.MakeTile(128, 6)};
    Run(tiles);
    for (size_t i = 0; i < tiles.size(); ++i)
      EXPECT_EQ(tiles[i].consistent, i != offset / 64) << offset;
  }
}

TEST_P(DeviceTest, ASmallJobDoesNotExposeAnEarlierJobsData) {
  const CodeSpec code{"backblaze8", 3, 2};
  const ShardPlan encode =
      MakeShardPlan({.code = code, .input_indexes = {0, 1, 2}, .output_indexes = {3, 4}}, {})
          .value();
  const Shards ones(3, Shard(IsSlow() ? 4096 : 1 << 18, 0xFF));
  const Shards zeros(3, Shard(3));
  const BoundPlan large(encode, ones);
  const BoundPlan tiny(encode, zeros);
  std::array tiles = {large.MakeFullTile(), tiny.MakeFullTile()};
  Run(tiles);
  EXPECT_EQ(tiny.outputs, Shards(2, Shard(3)));
  Run(std::span(tiles).last(1));
  EXPECT_EQ(tiny.outputs, Shards(2, Shard(3)));
}

TEST_P(DeviceTest, ATileLargerThanThePoolRunsInPasses) {
  if (GetParam() != "opencl:small-memory") GTEST_SKIP() << "the tile fits";
  const CodeSpec code{"rs-simd16", 3, 1};
  const Shards stripe = MakeReferenceStripe(code, (size_t{9} << 20) + 38, 1);
  const ShardPlan shard_plan =
      MakeShardPlan({.code = code, .input_indexes = {0, 2, 3}, .output_indexes = {1}}, {}).value();
  const BoundPlan work(shard_plan, stripe);
  Tile tile = work.MakeFullTile();
  Run({&tile, 1});
  EXPECT_TRUE(work.outputs[0] == stripe[1]);
}

// Evenly spaced shards with gaps, whole and in column tiles, from several threads: every kind of
// transfer of pinned memory. No byte outside the outputs may change.
TEST_P(DeviceTest, WorksInPlaceInPinnedMemory) {
  if (IsSlow()) GTEST_SKIP() << "all OpenCL variants share the transfer code";
  constexpr size_t kBytesPerThread = size_t{4} << 20;
  constexpr size_t kThreadCount = 6;
  const std::shared_ptr<uint8_t> memory = MapPages(kBytesPerThread * kThreadCount);
  const Device::Pin pin = device().PinMemory(memory, kBytesPerThread * kThreadCount).value();
  std::vector<std::jthread> threads;
  threads.reserve(kThreadCount);
  for (size_t thread = 0; thread < kThreadCount; ++thread) {
    threads.emplace_back([&, thread] {
      std::mt19937_64 random(thread);
      const std::span region(memory.get() + thread * kBytesPerThread, kBytesPerThread);
      for (int round = 0; round < 4; ++round) {
        const CodeSpec code = ChooseRandomCode(random, 20);
        const size_t bytes = ChooseRandomShardBytes(random, code, 90000);
        const size_t pitch = bytes + random() % 2 * (random() % 100);
        const Indexes lost = SampleIndexes(random, code.shard_count(), code.m);
        const auto shard_plan =
            MakeShardPlan({.code = code,
                           .input_indexes = GetComplement(code.shard_count(), lost),
                           .output_indexes = lost},
                          {});
        if (!shard_plan.ok()) continue;
        const Shards stripe = MakeReferenceStripe(code, bytes, random());
        for (size_t i = 0; i < stripe.size(); ++i) std::ranges::copy(stripe[i], &region[i * pitch]);
        const Shard expected(region.begin(), region.end());
        for (const uint32_t index : lost) std::fill_n(&region[index * pitch], bytes, 0xEE);

        BoundPlan work(*shard_plan, stripe);
        for (size_t i = 0; i < work.input_pointers.size(); ++i) {
          work.input_pointers[i] = &region[shard_plan->input_indexes[i] * pitch];
        }
        for (size_t i = 0; i < work.output_pointers.size(); ++i)
          work.output_pointers[i] = &region[shard_plan->output_indexes[i] * pitch];
        const size_t split = random() % 2 * (bytes / 128 * 64);
        std::vector tiles = {work.MakeTile(split, bytes - split), work.MakeTile(0, split)};
        if (split == 0) tiles.pop_back();
        Run(tiles);
        EXPECT_TRUE(std::ranges::equal(region, expected)) << code.name << " x " << bytes;
      }
    });
  }
}

// A device that reopens pins regions while their clients write them.
TEST_P(DeviceTest, PinningPreservesConcurrentWrites) {
  constexpr size_t kPageCount = 4096;
  const std::shared_ptr<uint8_t> memory = MapPages(kPageCount * 4096);
  uint8_t round_count = 0;
  {
    const std::jthread writer([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++round_count) {
        for (size_t page = 0; page < kPageCount; ++page) ++memory.get()[page * 4096];
      }
    });
    for (int i = 0; i < 4; ++i) ASSERT_TRUE(device().PinMemory(memory, kPageCount * 4096).ok());
  }
  for (size_t page = 0; page < kPageCount; ++page)
    ASSERT_EQ(memory.get()[page * 4096], round_count);
}

INSTANTIATE_TEST_SUITE_P(All, DeviceTest, ::testing::ValuesIn(ListVariants()),
                         [](const auto& variant) {
                           std::string name = variant.param;
                           std::ranges::replace_if(
                               name, [](char c) { return std::isalnum(c) == 0; }, '_');
                           return name;
                         });

}  // namespace
}  // namespace parityd::testing
