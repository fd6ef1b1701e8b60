#include "engine/operations/locate.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <ranges>

#include "common/crc32c.h"
#include "engine/devices/cpu/cpu_device.h"
#include "engine/planning/plan_cache.h"
#include "engine/verification/batch_verifier.h"
#include "tests/support/opencl.h"
#include "tests/support/stripes.h"

namespace parityd::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Runs everything on the calling thread, and each job as one verified tile.
class InlineExecutor final : public Executor {
 public:
  explicit InlineExecutor(Device& device) : device_(device), plans_(1 << 20, device.costs()) {}

  void GetPlan(const PlanRequest& request, const CallContext&, PlanCallback callback) override {
    callback(plans_.Get(request, NeverCancel));
  }

  void Submit(Job job, JobCallback callback) override {
    job_input_counts.push_back(job.inputs.size());
    Tile tile{&job.plan->plan, job.inputs.shards, job.outputs.shards, 0, job.shard_bytes};
    TileVerification verification{&job.plan->equations, job.is_shared(), job.rerun_on_private_copy};
    OutputWriteGuard guard;
    const auto result = RunVerifiedBatch(device_, {&tile, 1}, {&verification, 1}, guard);
    job = {};
    after_job();
    callback({result.status(), tile.consistent, "", verification.crcs});
  }

  void RunOnHost(const CallContext&, std::move_only_function<void()> task) override { task(); }

  absl::StatusOr<ShardLayout> AllocateShards(size_t count, size_t bytes) override {
    if (count > free_shard_count) return absl::UnavailableError("no free shards");
    free_shard_count -= count;
    const std::shared_ptr<uint8_t> memory(new uint8_t[count * bytes], [=, this](uint8_t* data) {
      delete[] data;
      free_shard_count += count;
    });
    return ShardLayout::MakeContiguous(memory.get(), count, bytes, {.owner = memory});
  }

  size_t free_shard_count = 1000;
  std::vector<size_t> job_input_counts;
  std::function<void()> after_job = [] {};

 private:
  Device& device_;
  PlanCache plans_;
};

class LocateTest : public ::testing::Test {
 protected:
  void CreateStripe(const CodeSpec& code, size_t shard_bytes) {
    code_ = code;
    received_ = stripe_ = MakeReferenceStripe(code, shard_bytes, random_());
    inputs_ = SampleIndexes(random_, code.shard_count(), code.shard_count());
  }

  // Returns the indexes of the corrections, after comparing their bytes and CRCs with the stripe.
  absl::StatusOr<Indexes> Locate(InlineExecutor& executor, bool use_every_spare = false) {
    StripeRequest request{.operation = Operation::kLocate,
                          .input_indexes = inputs_,
                          .use_every_spare = use_every_spare,
                          .plan_request = {.code = code_}};
    request.job.shard_bytes = stripe_[0].size();
    request.job.inputs.buffers = {{ShardBuffer::Location::kSharedRegion}};
    std::vector<uint32_t> input_crcs;
    for (const uint32_t index : inputs_) {
      request.job.inputs.shards.push_back(received_[index].data());
      input_crcs.push_back(Crc32c(received_[index]));
    }
    EXPECT_EQ(ValidateRequest(request, 1000), absl::OkStatus());
    executor.job_input_counts.clear();
    const size_t free_shard_count = executor.free_shard_count;
    absl::StatusOr<Indexes> indexes;
    RunLocate(executor, request, [&](const JobResult& result, const Corrections& corrections) {
      EXPECT_EQ(executor.free_shard_count + corrections.indexes.size(), free_shard_count);
      indexes = result.status.ok() ? absl::StatusOr<Indexes>(corrections.indexes) : result.status;
      if (!result.status.ok()) return;
      EXPECT_EQ(result.crcs, input_crcs);
      for (const auto [index, shard, crc] :
           std::views::zip(corrections.indexes, corrections.shards.shards, corrections.crcs)) {
        EXPECT_TRUE(std::ranges::equal(std::span(shard, stripe_[0].size()), stripe_[index]));
        EXPECT_EQ(crc, Crc32c(stripe_[index]));
      }
    });
    return indexes;
  }

  void ExpectRandomCorruptionIsLocated(Device& device, int round_count) {
    InlineExecutor executor(device);
    for (int round = 0; round < round_count;) {
      CodeSpec code = ChooseRandomCode(random_, 16);
      if (round % 3 != 2) code.k += 7 * code.m;  // Few enough parity shards to use syndromes.
      if (const auto family = CheckCode(code); !family.ok() || !(*family)->is_mds) continue;
      ++round;
      CreateStripe(code, ChooseRandomShardBytes(random_, code, 4000));
      const size_t spare_count = round % 2 == 0 ? code.m : 1 + random_() % code.m;
      inputs_.resize(code.k + spare_count);
      const bool use_every_spare = random_() % 2 == 0;
      const size_t max_count = (spare_count - (use_every_spare ? 0 : 1)) / 2;
      // The distance of the code guarantees that this many corrupt shards are detected.
      Indexes corrupt(std::from_range,
                      std::span(inputs_).first(random_() % (spare_count - max_count + 1)));
      for (const uint32_t index : corrupt) Corrupt(received_[index]);
      std::ranges::sort(corrupt);

      SCOPED_TRACE(code.name + " in round " + std::to_string(round));
      const auto located = Locate(executor, use_every_spare);
      if (corrupt.size() <= max_count) {
        ASSERT_EQ(located.value(), corrupt);
      } else {
        ASSERT_THAT(located.status().ToString(), HasSubstr("DATA_LOSS: corrupt shard count"));
      }
    }
  }

  // Flips one bit, the same bit of two blocks, which a fold may hide, or a bit of every byte.
  void Corrupt(Shard& shard) {
    const size_t offset = random_() % shard.size();
    const uint8_t bit = 1 << random_() % 8;
    const uint64_t pattern = random_() % 3;
    for (size_t i = 0; i < shard.size(); ++i) {
      if (i == offset || (pattern == 1 && i + 512 == offset) || pattern == 2) shard[i] ^= bit;
    }
  }

  std::mt19937_64 random_{1};
  const std::unique_ptr<Device> cpu_ = OpenCpuDevice({}).value();
  InlineExecutor executor_{*cpu_};
  CodeSpec code_;
  Shards stripe_;
  Shards received_;
  Indexes inputs_;
};

TEST_F(LocateTest, CorrectsRandomCorruptionUpToTheLimitOnCpu) {
  ExpectRandomCorruptionIsLocated(*cpu_, 600);
}

TEST_F(LocateTest, CorrectsRandomCorruptionUpToTheLimitOnOpenCl) {
  ExpectRandomCorruptionIsLocated(
      *OpenClDevice::Open(GetTestDevice(), {.memory_bytes = 96 << 20}).value(), 60);
}

TEST_F(LocateTest, UploadsTheStripeOnce) {
  CreateStripe({"leopard16", 100, 10}, 8192);
  EXPECT_THAT(Locate(executor_).value(), ElementsAre());
  EXPECT_THAT(executor_.job_input_counts, ElementsAre(110));
  received_[42][5000] ^= 1;
  EXPECT_THAT(Locate(executor_).value(), ElementsAre(42));
  EXPECT_THAT(executor_.job_input_counts, ElementsAre(110, 10));
}

TEST_F(LocateTest, NeedsMemoryOnlyForTheCorrections) {
  CreateStripe({"leopard16", 100, 10}, 2048);
  received_[42][0] ^= 1;
  received_[107][1] ^= 1;
  for (const size_t free_shard_count : {2, 11}) {
    executor_.free_shard_count = free_shard_count;
    EXPECT_THAT(Locate(executor_).value(), ElementsAre(42, 107));
    EXPECT_THAT(executor_.job_input_counts, ElementsAre(110, 108));
  }
  executor_.free_shard_count = 1;
  EXPECT_TRUE(absl::IsUnavailable(Locate(executor_).status()));
}

TEST_F(LocateTest, ClientWritesAfterTheFirstJobNeverGiveWrongCorrections) {
  for (const uint32_t k : {6, 50}) {
    for (const uint32_t corrupt : {1U, k + 1}) {
      for (const uint32_t written : {corrupt, 2U, k + 2}) {
        CreateStripe({"rs-simd16", k, 6}, 2050);
        received_[corrupt][100] ^= 1;
        executor_.after_job = [&] { received_[written][2049] = ~stripe_[written][2049]; };
        const auto located = Locate(executor_);
        ASSERT_TRUE(located.ok()) << located.status();
        EXPECT_THAT(*located, ::testing::Contains(corrupt));
        EXPECT_THAT(*located, ::testing::IsSubsetOf({corrupt, written}));
      }
    }
  }
}

}  // namespace
}  // namespace parityd::testing
