// Sizes on both sides of each boundary at which the CPU device divides its work.
#include "engine/devices/cpu/cpu_device.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <thread>

#include "engine/devices/reference_device.h"
#include "engine/planning/transform.h"
#include "tests/cpu/plans.h"

namespace parityd {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Shards = std::vector<std::vector<uint8_t>>;

// The offset of a tile in each shard's vector: misaligned, and with a margin before it.
constexpr size_t kMisalignment = 3;
constexpr size_t kTileStart = kMisalignment + kBlockBytes;

struct Result {
  bool operator==(const Result&) const = default;

  Shards outputs;
  bool consistent = false;
};

// Inputs end with the tile, so that a sanitizer sees any read past it.
Shards MakeRandomInputs(const Plan& plan, size_t bytes, std::mt19937& random) {
  Shards inputs(plan.input_count, std::vector<uint8_t>(kTileStart + bytes));
  for (auto& shard : inputs) std::generate(shard.begin(), shard.end(), std::ref(random));
  return inputs;
}

// The outputs have a margin on both sides.
Result RunOnDevice(Device& device, const Plan& plan, const Shards& inputs) {
  const size_t bytes = inputs[0].size() - kTileStart;
  Result result{Shards(plan.output_count, std::vector<uint8_t>(kTileStart + bytes + 128, 0xA5))};
  std::vector<const uint8_t*> input_pointers;
  std::vector<uint8_t*> output_pointers;
  for (const auto& shard : inputs) input_pointers.push_back(shard.data() + kMisalignment);
  for (auto& shard : result.outputs) output_pointers.push_back(shard.data() + kMisalignment);
  Tile tile{&plan, input_pointers, output_pointers, kBlockBytes, bytes};
  EXPECT_TRUE(device.Run({&tile, 1}).ok());
  result.consistent = tile.consistent;
  return result;
}

// `count` random points among the `span` points from `first` on, with scales up to `max_element`.
std::vector<ScaledPoint> MakeRandomPoints(uint32_t first, size_t span, size_t count,
                                          uint16_t max_element, std::mt19937& random) {
  std::vector<ScaledPoint> points = MakeConsecutivePoints(first, span);
  std::shuffle(points.begin(), points.end(), random);
  points.resize(count);
  for (ScaledPoint& point : points) point.scale = 1 + random() % max_element;
  return points;
}

class CpuKernelTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    auto opened = OpenCpuDevice({.threads = 2, .kernel = GetParam()});
    ASSERT_TRUE(opened.ok()) << opened.status();
    device_ = *std::move(opened);
  }

  bool MatchesReference(const Plan& plan, size_t bytes) {
    const Shards inputs = MakeRandomInputs(plan, bytes, random_);
    return RunOnDevice(*device_, plan, inputs) == RunOnDevice(reference_, plan, inputs);
  }

  std::unique_ptr<Device> device_;
  ReferenceDevice reference_;
  std::mt19937 random_{1};
};

TEST_P(CpuKernelTest, RunsEverySizeAroundSimdBlocksAndStrips) {
  for (const Field* field : Field::All()) {
    const Plan plan = MakeProductPlan(MakeRandomMatrix(*field, 2, 3, field->order(), random_));
    for (size_t bytes = 0; bytes < 4400; bytes += bytes < 260 ? field->symbol_bytes() : 62) {
      ASSERT_TRUE(MatchesReference(plan, bytes)) << "field " << field->id() << ", " << bytes;
    }
  }
}

TEST_P(CpuKernelTest, RunsShapesAroundGroupsBlocksAndPanels) {
  const std::vector<std::pair<size_t, size_t>> shapes = {
      {1, 1}, {2, 2}, {3, 31}, {4, 32}, {5, 33}, {6, 64}, {7, 65}, {128, 2}, {129, 35}};
  for (const Field* field : Field::All()) {
    // In the Cantor basis, the elements up to 255 are the subfield.
    for (const uint16_t max_element : {255U, field->order()}) {
      for (const auto& [row_count, column_count] : shapes) {
        EXPECT_TRUE(MatchesReference(MakeProductPlan(MakeRandomMatrix(
                                         *field, row_count, column_count, max_element, random_)),
                                     1700))
            << "field " << field->id() << ", " << row_count << " x " << column_count << " up to "
            << max_element;
      }
    }
  }
}

TEST_P(CpuKernelTest, RunsAMatrixWhoseColumnCountLimitsThePanelRows) {
  const Matrix matrix = {.field = &Field::Gf65536(),
                         .form = Matrix::Form::kPower,
                         .rows = MakeConsecutivePoints(65500, 35),
                         .columns = MakeConsecutivePoints(1, 32768)};
  EXPECT_TRUE(MatchesReference(MakeProductPlan(matrix), 6));
}

TEST_P(CpuKernelTest, GathersAndScattersAtEveryDepth) {
  for (uint32_t levels = 1; levels <= 15; ++levels) {
    const size_t slots = size_t{1} << levels;
    const size_t span = std::min(3 * slots, 65536 - slots);
    // More than one strip, which is shorter in a deep transform, and a partial last block.
    const size_t bytes = std::min<size_t>(levels <= 8 ? 4096 : 2048, (4 << 20) / slots) + 198;
    for (const uint16_t max_element : {1, 255, 65535}) {
      if (levels > 12 && max_element != 65535)
        continue;  // To keep the portable kernel's run short.
      Matrix matrix = {
          .field = &Field::Cantor(),
          .rows = MakeRandomPoints(0, slots, std::min<size_t>(slots, 13), max_element, random_),
          .columns = MakeRandomPoints(max_element == 65535 ? 65536 - span : slots, span,
                                      std::min<size_t>(span, 30), max_element, random_)};
      for (const char* direction : {"gathering", "scattering"}) {
        const std::optional<Transform> transform = MakeTransform(matrix, {});
        ASSERT_TRUE(transform.has_value());
        EXPECT_TRUE(MatchesReference(MakeProductPlan(matrix, transform), bytes))
            << direction << ", " << levels << " levels, scales up to " << max_element;
        std::swap(matrix.rows, matrix.columns);
      }
    }
  }
}

TEST_P(CpuKernelTest, TransformsDenseGroupsInsideAndOutsideTheSubfield) {
  for (uint32_t levels = 1; levels <= 8; ++levels) {
    const uint32_t slots = 1U << levels;
    for (const uint32_t first_column : {slots, 2048 - slots}) {
      Matrix matrix = {.field = &Field::Cantor(),
                       .rows = MakeConsecutivePoints(0, slots),
                       .columns = MakeConsecutivePoints(first_column, slots + 1)};
      for (const char* direction : {"gathering", "scattering"}) {
        EXPECT_TRUE(MatchesReference(MakeProductPlan(matrix, MakeTransform(matrix, {})), 130))
            << direction << ", " << levels << " levels, from point " << first_column;
        std::swap(matrix.rows, matrix.columns);
      }
    }
  }
}

TEST_P(CpuKernelTest, UsesScratchRowsAndDetectsOneWrongBitInAnyPass) {
  constexpr uint32_t kScratch = 40;
  constexpr size_t kBytes = 17000;
  for (const Field* field : Field::All()) {
    // The check is the sum of the two inputs.
    const Plan plan = {
        .field = field,
        .input_count = 2,
        .scratch_count = kScratch,
        .output_count = 1,
        .check_count = 1,
        .steps = {
            {0, 2, {}, MakeRandomMatrix(*field, kScratch, 2, field->order(), random_)},
            {2, 2 + kScratch, {}, MakeRandomMatrix(*field, 1, kScratch, field->order(), random_)},
            {0, 3 + kScratch, 1, Matrix::FromEntries(*field, 1, 1, {1})}}};
    EXPECT_TRUE(MatchesReference(plan, kBytes));

    Shards inputs = MakeRandomInputs(plan, kBytes, random_);
    inputs[1] = inputs[0];
    EXPECT_TRUE(RunOnDevice(*device_, plan, inputs).consistent);
    for (const size_t offset : {0, 4095, 4096, 8191, 8192, 16895, 16896, 16999}) {
      inputs[1][kTileStart + offset] ^= 0x10;
      EXPECT_FALSE(RunOnDevice(*device_, plan, inputs).consistent) << offset;
      inputs[1] = inputs[0];
    }
  }
}

TEST_P(CpuKernelTest, RunsConcurrently) {
  const Plan plan = MakeProductPlan(MakeRandomMatrix(Field::Cantor(), 9, 20, 65535, random_));
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    const Shards inputs = MakeRandomInputs(plan, 3000, random_);
    threads.emplace_back([&, inputs, expected = RunOnDevice(reference_, plan, inputs)] {
      for (int run = 0; run < 50; ++run)
        EXPECT_TRUE(RunOnDevice(*device_, plan, inputs) == expected);
    });
  }
}

TEST_P(CpuKernelTest, ReportsItsInfo) {
  EXPECT_EQ(device_->info().id, "cpu");
  EXPECT_FALSE(device_->info().name.empty());
  EXPECT_THAT(device_->info().kernels, ElementsAre(GetParam()));
  EXPECT_EQ(device_->batching_hints().max_concurrent_batches, 2);
}

INSTANTIATE_TEST_SUITE_P(, CpuKernelTest, testing::ValuesIn(ListCpuKernelNames()),
                         [](const auto& test) { return test.param; });

TEST(OpenCpuDevice, SelectsTheFastestKernelByDefault) {
  const auto device = OpenCpuDevice({});
  ASSERT_TRUE(device.ok()) << device.status();
  EXPECT_THAT((*device)->info().kernels, ElementsAre(ListCpuKernelNames().front()));
}

TEST(OpenCpuDevice, RejectsAnUnknownKernelAndListsTheOthers) {
  const absl::Status status = OpenCpuDevice({.kernel = "unknown"}).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_THAT(std::string(status.message()), HasSubstr("portable"));
}

TEST(OpenCpuDevice, RejectsZeroThreads) {
  EXPECT_EQ(OpenCpuDevice({.threads = 0}).status().code(), absl::StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace parityd
