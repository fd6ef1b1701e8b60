// Correct results pass verification with the correct CRCs, and wrong results never pass.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <ranges>
#include <thread>

#include "common/crc32c.h"
#include "engine/devices/cpu/cpu_device.h"
#include "engine/verification/batch_verifier.h"
#include "engine/verification/fingerprints.h"
#include "engine/verification/parallel_crc.h"
#include "kernels/tasks.h"
#include "tests/engine/strided_job.h"
#include "tests/faults/faulty_device.h"
#include "tests/support/opencl.h"
#include "tests/support/stripes.h"

namespace parityd::testing {
namespace {

TEST(Crc32cTest, MatchesThePublishedValueAndShifts) {
  const Shard digits = {'1', '2', '3', '4', '5', '6', '7', '8', '9'};
  EXPECT_EQ(Crc32c(digits), 0xE3069283);
  const uint32_t first = Crc32c(std::span(digits).first(4));
  EXPECT_EQ(CrcShift(5)(first) ^ Crc32c(std::span(digits).last(5)), 0xE3069283);
  EXPECT_EQ(CrcShift(-(int64_t{5} << 32))(CrcShift(int64_t{5} << 32)(first)), first);
}

// Calls each function once, at the next event of its kind.
class FaultInjectingWriteGuard final : public OutputWriteGuard {
 public:
  void OnPassSubmitted(std::span<const DigestReport> /*reports*/) override {
    if (on_submitted) std::exchange(on_submitted, nullptr)();
  }
  void FinishWrites(std::span<const DigestReport> /*reports*/) override {
    if (after_writes) std::exchange(after_writes, nullptr)();
  }

  std::function<void()> on_submitted;
  std::function<void()> after_writes;
};

class VerificationTest : public ::testing::TestWithParam<std::string> {
 protected:
  static void TearDownTestSuite() { opencl_.reset(); }

  virtual Device& device() {
    if (GetParam() == "cpu") return GetDefaultCpuDevice();
    if (!opencl_) opencl_ = OpenClDevice::Open(GetTestDevice(), {.memory_bytes = 96 << 20}).value();
    return *opencl_;
  }

  absl::Status Prepare(const PlanRequest& request, size_t bytes, const CostModel& costs = {}) {
    stripe_ = MakeReferenceStripe(request.code, bytes, bytes);
    const absl::StatusOr<ShardPlan> shard_plan = MakeShardPlan(request, costs);
    if (!shard_plan.ok()) return shard_plan.status();
    plan_ = AddCheckEquations(request, *shard_plan, costs).value();
    work_.emplace(plan_, stripe_);
    return absl::OkStatus();
  }

  void PrepareEncode(const char* code, size_t bytes) {
    const PlanRequest request{
        .code = {code, 6, 3}, .input_indexes = MakeIndexRange(0, 6), .output_indexes = {6, 7, 8}};
    ASSERT_TRUE(Prepare(request, bytes).ok());
  }

  absl::Status Run(bool shared = false) {
    tile_ = work_->MakeFullTile();
    verification_ = {&plan_.equations, shared};
    return RunVerifiedBatch(device(), {&tile_, 1}, {&verification_, 1}, guard_).status();
  }

  void ExpectCorrectCrcs() const {
    for (size_t i = 0; i < tile_.shard_count(); ++i) {
      ASSERT_EQ(verification_.crcs[i], Crc32c({tile_.shard(i), tile_.bytes}))
          << i << " " << tile_.bytes;
    }
  }

  static inline std::unique_ptr<Device> opencl_;
  Shards stripe_;
  VerifiablePlan plan_;
  std::optional<BoundPlan> work_;
  Tile tile_;
  TileVerification verification_;
  FaultInjectingWriteGuard guard_;
};

TEST_P(VerificationTest, CorrectResultsPassWithTheirCrcs) {
  std::mt19937_64 random(5);
  int run_count = 0;
  for (int round = 0; round < 400; ++round) {
    PlanRequest request{.code = ChooseRandomCode(random, round % 10 == 0 ? 150 : 14)};
    const CodeSpec& code = request.code;
    const Indexes order = SampleIndexes(random, code.shard_count(), code.shard_count());
    const auto input_count = static_cast<ptrdiff_t>(code.k + random() % (code.m + 1));
    request.input_indexes.assign(order.begin(), order.begin() + input_count);
    request.output_indexes.assign(order.begin() + input_count, order.end());
    request.output_indexes.resize(random() % (request.output_indexes.size() + 1));
    const size_t bytes = ChooseRandomShardBytes(random, code, round % 10 == 1 ? 70000 : 300);
    const CostModel costs = round % 3 == 0 ? CostModel{0, 0} : CostModel{};
    if (!Prepare(request, bytes, costs).ok() || plan_.plan.steps.empty()) continue;
    ++run_count;
    ASSERT_EQ(Run(round % 2 == 0), absl::OkStatus()) << code.name << " round " << round;
    ASSERT_FALSE(verification_.rerun_on_private_copy);
    ASSERT_TRUE(tile_.consistent);
    ASSERT_EQ(work_->outputs, SelectShards(stripe_, plan_.output_indexes));
    ExpectCorrectCrcs();
    if (plan_.plan.check_count == 0) continue;
    stripe_[plan_.input_indexes.back()][random() % bytes] ^= 4;
    ASSERT_EQ(Run(), absl::OkStatus()) << code.name << " round " << round;
    ASSERT_FALSE(tile_.consistent);
  }
  EXPECT_GT(run_count, 300);
}

TEST_P(VerificationTest, ContributionsPass) {
  using enum PlanRequest::Kind;
  for (const auto kind : {kContribution, kPairContribution, kAccumulate}) {
    ASSERT_TRUE(Prepare({kind, {"par2", 9, 7}, {7, 2, 4}}, 100).ok());
    EXPECT_EQ(Run(), absl::OkStatus());
    ExpectCorrectCrcs();
  }
}

TEST_P(VerificationTest, VerifiesManyShardsAndMultiplePasses) {
  const Indexes lost = MakeIndexRange(100, 200);
  ASSERT_TRUE(Prepare({.code = {"leopard16", 900, 256},
                       .input_indexes = GetComplement(1156, lost),
                       .output_indexes = lost},
                      64)
                  .ok());
  EXPECT_EQ(Run(), absl::OkStatus());
  PrepareEncode("backblaze8", (2 << 20) + 77);
  EXPECT_EQ(Run(), absl::OkStatus());
  ExpectCorrectCrcs();
}

// The plan's coefficient is changed after the equations are made, and only one input symbol is not
// zero. So exactly one output symbol is wrong, at any position.
TEST_P(VerificationTest, OneWrongSymbolAnywhereIsDetected) {
  for (const char* code : {"isal-cauchy8", "par2", "rs-simd16"}) {
    constexpr size_t kBytes = 2 * kernel::kSegmentBytes + 44;
    PrepareEncode(code, kBytes);
    plan_.plan.steps[0].transform.reset();
    uint16_t& scale = plan_.plan.steps[0].matrix.rows[1].scale;
    scale = plan_.plan.field->Multiply(scale, 2);
    for (Shard& shard : stripe_) std::ranges::fill(shard, 0);
    ASSERT_EQ(Run(), absl::OkStatus());
    for (size_t offset = 0; offset < kBytes; offset += offset < kBytes - 300 ? 211 : 7) {
      stripe_[offset % 6][offset] = 1 << offset % 8;
      ASSERT_TRUE(absl::IsDataLoss(Run())) << code << " at byte " << offset;
      stripe_[offset % 6][offset] = 0;
    }
  }
}

TEST_P(VerificationTest, OneWrongShardAmongManyIsDetected) {
  for (const char* code : {"backblaze8", "jerasure-rs-van16"}) {
    ASSERT_TRUE(Prepare({.code = {code, 200, 20},
                         .input_indexes = MakeIndexRange(0, 200),
                         .output_indexes = MakeIndexRange(200, 20)},
                        64)
                    .ok());
    for (ScaledPoint& row : plan_.plan.steps[0].matrix.rows) {
      const uint16_t original = std::exchange(row.scale, plan_.plan.field->Multiply(row.scale, 2));
      EXPECT_TRUE(absl::IsDataLoss(Run())) << code;
      row.scale = original;
    }
    EXPECT_EQ(Run(), absl::OkStatus());
  }
}

// A job split into tiles of one to three segments, whose fingerprints are checked together.
struct TiledJob {
  static constexpr std::array<size_t, 6> kTileBytes = {
      128, kernel::kSegmentBytes + 64, 64, 2 * kernel::kSegmentBytes + 64, 192, 64};

  TiledJob(const CodeSpec& code, const Indexes& inputs, const Indexes& outputs)
      : stripe(MakeReferenceStripe(code, std::ranges::fold_left(kTileBytes, size_t{0}, std::plus()),
                                   1)),
        shard_plan(
            MakeVerifiablePlan({.code = code, .input_indexes = inputs, .output_indexes = outputs})),
        work(shard_plan, stripe) {
    for (size_t offset = 0; const size_t bytes : kTileBytes) {
      tiles.push_back(work.MakeTile(std::exchange(offset, offset + bytes), bytes));
    }
  }

  uint8_t& GetLastByte(size_t tile) {
    return stripe[0][tiles[tile].offset + tiles[tile].bytes - 1];
  }

  Shards stripe;
  VerifiablePlan shard_plan;
  BoundPlan work;
  std::vector<Tile> tiles;
};

absl::Status RunInOneBatch(Device& device, std::span<TiledJob> jobs) {
  std::vector<Tile> batch;
  std::vector<TileVerification> verifications;
  for (const TiledJob& job : jobs) {
    batch.append_range(job.tiles);
    verifications.resize(batch.size(), {&job.shard_plan.equations});
  }
  OutputWriteGuard guard;
  const absl::Status status = RunVerifiedBatch(device, batch, verifications, guard).status();
  for (size_t i = 0; TiledJob& job : jobs) {
    for (Tile& tile : job.tiles) tile = batch[i++];
  }
  return status;
}

// Each plan is wrong, but a result is wrong only where an input is not zero.
TEST_P(VerificationTest, OneWrongTileInABatchOfSeveralJobsIsDetected) {
  std::array jobs = {TiledJob({"isal-cauchy8", 6, 3}, MakeIndexRange(0, 6), MakeIndexRange(6, 3)),
                     TiledJob({"par2", 5, 2}, MakeIndexRange(0, 5), MakeIndexRange(5, 2)),
                     TiledJob({"backblaze8", 70, 2}, MakeIndexRange(0, 70), MakeIndexRange(70, 2)),
                     TiledJob({"par2", 130, 2}, MakeIndexRange(0, 130), MakeIndexRange(130, 2))};
  ASSERT_EQ(RunInOneBatch(device(), jobs), absl::OkStatus());
  for (TiledJob& job : jobs) {
    uint16_t& scale = job.shard_plan.plan.steps[0].matrix.rows[1].scale;
    scale = job.shard_plan.plan.field->Multiply(scale, 2);
    for (Shard& shard : job.stripe) std::ranges::fill(shard, 0);
  }
  ASSERT_EQ(RunInOneBatch(device(), jobs), absl::OkStatus());
  for (TiledJob& job : jobs) {
    for (size_t i = 0; i < job.tiles.size(); ++i) {
      job.GetLastByte(i) = 1;
      EXPECT_TRUE(absl::IsDataLoss(RunInOneBatch(device(), jobs))) << job.stripe.size() << " " << i;
      job.GetLastByte(i) = 0;
    }
  }
}

TEST_P(VerificationTest, EachTileOfABatchHasItsOwnConsistencyFlag) {
  for (const char* code : {"backblaze8", "leopard16"}) {
    TiledJob job({code, 6, 3}, MakeIndexRange(0, 9), {});
    for (size_t i = 0; i < job.tiles.size(); i += 3) job.GetLastByte(i) ^= 1;
    ASSERT_EQ(RunInOneBatch(device(), {&job, 1}), absl::OkStatus());
    for (size_t i = 0; i < job.tiles.size(); ++i) EXPECT_EQ(job.tiles[i].consistent, i % 3 != 0);
  }
}

// Zeros satisfy every equation, so only `consistent` can be wrong.
TEST(FingerprintsTest, EveryConsistencyFlagIsVerified) {
  const TiledJob job({"par2", 3, 2}, MakeIndexRange(0, 5), {});
  std::vector<DigestReport> reports;
  for (const Tile& tile : job.tiles) {
    reports.emplace_back(&tile).fingerprints.resize(tile.shard_count() * (1 + reports.size() % 3));
  }
  ASSERT_TRUE(VerifyFingerprints(reports, job.shard_plan.equations));
  for (DigestReport& report : reports) {
    report.consistent = false;
    EXPECT_FALSE(VerifyFingerprints(reports, job.shard_plan.equations));
    report.consistent = true;
  }
}

TEST(ParallelCrcTest, MatchesSerialCrcsOnConcurrentThreads) {
  const Shard memory = MakeSeededShards(1, 4 * kMiB, 1)[0];
  const auto compare_crcs = [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int round = 0; round < 20; ++round) {
      std::vector<HostRange> ranges(random() % 8);
      std::vector<uint32_t> expected;
      for (HostRange& range : ranges) {
        range.row_count = 1 + random() % 2 * (random() % 500);
        range.pitch = 1 + random() % (3 * kMiB / range.row_count);
        range.width = 1 + random() % range.pitch;
        range.start = &memory[random() % kMiB];
        uint32_t& crc = expected.emplace_back();
        for (size_t row = 0; row < range.row_count; ++row) {
          crc = Crc32c({range.start + row * range.pitch, range.width}, crc);
        }
      }
      EXPECT_EQ(ComputeCrcsInParallel(ranges), expected);
    }
  };
  const std::jthread first_thread(compare_crcs, 1);
  const std::jthread second_thread(compare_crcs, 2);
  compare_crcs(3);
}

TEST_P(VerificationTest, AJobMayHaveMoreShardsThanAMatrixHasColumns) {
  ASSERT_TRUE(Prepare({.code = {"par2", 5, 65535},
                       .input_indexes = MakeIndexRange(0, 5),
                       .output_indexes = MakeIndexRange(5, 65535)},
                      4)
                  .ok());
  EXPECT_EQ(Run(), absl::OkStatus());
  plan_.plan.steps[0].matrix.rows.back().scale = 2;
  EXPECT_TRUE(absl::IsDataLoss(Run()));
}

TEST_P(VerificationTest, AnErrorInAnyPlanStepIsDetected) {
  const PlanRequest request{.code = {"jerasure-rs-van16", 20, 12},
                            .input_indexes = GetComplement(32, {1, 5, 6, 9, 11, 21, 30}),
                            .output_indexes = {1, 5, 30}};
  ASSERT_TRUE(Prepare(request, 256).ok());
  const ShardPlan original = plan_;
  for (size_t step = 0; step < original.plan.steps.size(); ++step) {
    for (const bool changes_row : {false, true}) {
      ShardPlan wrong = original;
      Matrix& matrix = wrong.plan.steps[step].matrix;
      uint16_t& scale = (changes_row ? matrix.rows : matrix.columns).back().scale;
      scale = matrix.field->Multiply(scale, 3);
      const auto verifiable = AddCheckEquations(request, wrong, {});
      if (!verifiable.ok()) continue;
      plan_ = *verifiable;
      EXPECT_TRUE(absl::IsDataLoss(Run())) << "step " << step;
    }
  }
}

TEST(CheckEquationsTest, APlanForAnotherRequestIsRejected) {
  const PlanRequest request{
      .code = {"leopard16", 3, 3}, .input_indexes = {0, 1, 2, 3}, .output_indexes = {4}};
  for (const PlanRequest& other :
       {PlanRequest{
            .code = request.code, .input_indexes = request.input_indexes, .output_indexes = {5}},
        PlanRequest{.code = request.code, .input_indexes = {0, 1, 2}, .output_indexes = {4}},
        PlanRequest{.code = request.code, .input_indexes = {0, 1, 2}}}) {
    EXPECT_TRUE(absl::IsInternal(
        AddCheckEquations(request, MakeShardPlan(other, {}).value(), {}).status()));
  }
}

// The CPU device verifies a tile before FinishWrites, so these tests use an unfused wrapper of it.
class CorruptionTest : public VerificationTest {
 protected:
  void SetUp() override { PrepareEncode("leopard16", 65536); }
  Device& device() override { return GetParam() == "cpu" ? unfused_ : VerificationTest::device(); }
  // An OpenCL device has copied these inputs to its staging before OnPassSubmitted.
  void CorruptInput() {
    (GetParam() == "cpu" ? guard_.after_writes : guard_.on_submitted) = [&] { stripe_[3][1] ^= 1; };
  }

  FaultyDevice unfused_;
};

TEST_P(CorruptionTest, ABitFlipInPrivateMemoryIsADeviceFault) {
  guard_.after_writes = [&] { work_->outputs[2][40000] ^= 1; };
  EXPECT_TRUE(absl::IsDataLoss(Run()));
  CorruptInput();
  EXPECT_TRUE(absl::IsDataLoss(Run()));
}

TEST_P(CorruptionTest, AChangeInSharedMemoryCausesARerun) {
  guard_.after_writes = [&] { work_->outputs[2][40000] ^= 1; };
  ASSERT_EQ(Run(/*shared=*/true), absl::OkStatus());
  EXPECT_TRUE(verification_.rerun_on_private_copy);
  EXPECT_EQ(work_->outputs, SelectShards(stripe_, plan_.output_indexes));
  ExpectCorrectCrcs();
  CorruptInput();
  ASSERT_EQ(Run(/*shared=*/true), absl::OkStatus());
  EXPECT_TRUE(verification_.rerun_on_private_copy);
  ExpectCorrectCrcs();
}

INSTANTIATE_TEST_SUITE_P(Devices, CorruptionTest, ::testing::Values("cpu", "opencl"),
                         [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(Devices, VerificationTest, ::testing::Values("cpu", "opencl"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace parityd::testing
