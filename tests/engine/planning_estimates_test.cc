// Compares the planning memory estimates with the measured peak of heap allocations.
#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "absl/strings/str_format.h"
#include "common/arithmetic.h"
#include "engine/planning/check_equations.h"
#include "engine/planning/choose_shards.h"
#include "tests/support/stripes.h"

namespace {

thread_local int64_t allocated_bytes = 0;
thread_local int64_t peak_allocated_bytes = 0;

}  // namespace

// Not inlined, or GCC reports free() on the result of operator new.
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  void* memory = std::malloc(std::max<size_t>(bytes, 1));
  allocated_bytes += malloc_usable_size(memory);
  peak_allocated_bytes = std::max(peak_allocated_bytes, allocated_bytes);
  return memory;
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  allocated_bytes -= malloc_usable_size(memory);
  std::free(memory);
}
void operator delete(void* memory, size_t) noexcept { operator delete(memory); }

namespace parityd::testing {
namespace {

uint64_t MeasurePeakBytes(const auto& function) {
  const int64_t initial_bytes = peak_allocated_bytes = allocated_bytes;
  function();
  return peak_allocated_bytes - initial_bytes;
}

absl::Status PlanWithCheckEquations(const PlanRequest& request, const CostModel& costs = {},
                                    const CancellationCheck& check_cancelled = NeverCancel) {
  auto shard_plan = MakeShardPlan(request, costs, check_cancelled);
  if (!shard_plan.ok()) return shard_plan.status();
  return AddCheckEquations(request, *std::move(shard_plan), costs, check_cancelled).status();
}

CodeSpec MakeRandomMatrixCode(const char* name, uint32_t k, uint32_t m) {
  std::mt19937_64 random(1);
  CodeSpec code{name, k, m};
  code.matrix.resize(size_t{k} * m);
  for (uint32_t& entry : code.matrix) entry = random() & (code.name == "matrix8" ? 0xFF : 0xFFFF);
  return code;
}

// Reconstructs the first `lost_count` data shards from the other data and `parity`.
PlanRequest MakeRequest(const CodeSpec& code, uint32_t lost_count, const Indexes& parity) {
  PlanRequest request{.code = code,
                      .input_indexes = MakeIndexRange(lost_count, code.k - lost_count),
                      .output_indexes = MakeIndexRange(0, lost_count)};
  for (const uint32_t row : parity) request.input_indexes.push_back(code.k + row);
  return request;
}

PlanRequest MakePar2RequestWithGaps(uint32_t lost_count, uint32_t gap_count) {
  std::mt19937_64 random(2);
  Indexes parity = SampleIndexes(random, lost_count, lost_count - gap_count);
  for (const uint32_t row : SampleIndexes(random, 5000, gap_count + 4))
    parity.push_back(60000 + row);
  return MakeRequest({"par2", lost_count, 65535}, lost_count, parity);
}

class PlanningEstimatesTest : public ::testing::Test {
 protected:
  // Allocates the static tables, which are not part of the estimates.
  static void SetUpTestSuite() {
    for (const char* name : {"leopard16", "par2", "backblaze8"}) {
      ASSERT_TRUE(PlanWithCheckEquations(MakeRequest({name, 100, 50}, 2, {0, 5})).ok());
    }
  }

  static void ExpectUpperBound(uint64_t estimate, uint64_t measured) {
    EXPECT_GE(estimate, measured);
    EXPECT_LE(estimate, 2 * measured + 24 * kMiB);
  }

  static void ExpectEstimatesHold(const PlanRequest& request, const CostModel& costs = {}) {
    const auto& [kind, code, inputs, outputs] = request;
    SCOPED_TRACE(absl::StrFormat("%s %d+%d, %d inputs, %d outputs", code.name, code.k, code.m,
                                 inputs.size(), outputs.size()));
    ExpectUpperBound(EstimatePlanningBytes(request), MeasurePeakBytes([&] {
                       EXPECT_FALSE(absl::IsInternal(PlanWithCheckEquations(request, costs)));
                     }));
    if (kind != PlanRequest::Kind::kReconstruct) return;
    ExpectUpperBound(EstimateChooseShardsBytes(code, inputs, outputs),
                     MeasurePeakBytes([&] { ChooseShards(code, inputs, outputs).IgnoreError(); }));
  }
};

TEST_F(PlanningEstimatesTest, BoundRandomRequests) {
  std::mt19937_64 random(3);
  for (int round = 0; round < 1000; ++round) {
    const CodeSpec code = ChooseRandomCode(random, round % 20 == 0 ? 700 : 30);
    const Indexes lost = SampleIndexes(random, code.shard_count(), random() % (code.m + 1));
    PlanRequest request{.code = code,
                        .input_indexes = GetComplement(code.shard_count(), lost),
                        .output_indexes = lost};
    request.output_indexes.resize(random() % (lost.size() + 1));
    if (round % 7 == 0) {
      request.kind = static_cast<PlanRequest::Kind>(1 + random() % 3);
      request.input_indexes = MakeIndexRange(0, code.k);
    }
    ExpectEstimatesHold(request, round % 3 == 0 ? CostModel{0, 0} : CostModel{});
  }
}

TEST_F(PlanningEstimatesTest, BoundMaximumShardCounts) {
  for (const CodeSpec& code : {CodeSpec{"leopard16", 32768, 32768},
                               {"rs-simd16", 1, 65535},
                               {"jerasure-rs-van16", 65500, 36},
                               {"par2", 3, 65535},
                               {"par2", 32768, 300},
                               MakeRandomMatrixCode("matrix8", 65472, 64),
                               MakeRandomMatrixCode("matrix8", 64, 65472)}) {
    const uint32_t lost_count = std::min(code.k, code.m) / 2 + 1;
    PlanRequest request = MakeRequest(code, lost_count, MakeIndexRange(0, code.m - 1));
    request.output_indexes.push_back(code.shard_count() - 1);
    ExpectEstimatesHold(request);
    ExpectEstimatesHold({PlanRequest::Kind::kPairContribution, code, MakeIndexRange(0, code.k)});
    if (!CheckCode(code).value()->is_mds || lost_count == code.k) continue;
    for (const auto kind :
         {PlanRequest::Kind::kSyndromes, PlanRequest::Kind::kReconstructFromSyndromes}) {
      request.kind = kind;
      ExpectEstimatesHold(request);
    }
  }
}

TEST_F(PlanningEstimatesTest, BoundLargeEliminations) {
  ExpectEstimatesHold(MakePar2RequestWithGaps(3000, 1000));
  ExpectEstimatesHold(
      MakeRequest(MakeRandomMatrixCode("matrix16", 2048, 2048), 1000, MakeIndexRange(0, 2048)));
}

// The eliminator reserves its matrix first, so a cancelled call has the same peak.
TEST_F(PlanningEstimatesTest, LargestPar2SystemsFitIn200MiBAndAreCancellable) {
  std::mt19937_64 random(4);
  for (const PlanRequest& request :
       {MakePar2RequestWithGaps(30000, 2000),
        MakeRequest({"par2", 8192, 65535}, 8192, SampleIndexes(random, 65535, 8192))}) {
    int check_count = 0;
    const uint64_t measured = MeasurePeakBytes([&] {
      EXPECT_TRUE(absl::IsCancelled(PlanWithCheckEquations(request, {}, [&] {
        return ++check_count < 2000 ? absl::OkStatus() : absl::CancelledError();
      })));
    });
    ExpectUpperBound(EstimatePlanningBytes(request), measured);
    EXPECT_LE(EstimatePlanningBytes(request), 200 * kMiB);
    EXPECT_TRUE(IsSlowToPlan(request));
    EXPECT_TRUE(IsSlowToChoose(request.code, request.input_indexes, request.output_indexes));
  }
}

TEST_F(PlanningEstimatesTest, CommonShapesAreFastAndLargeMatricesAreSlow) {
  for (const CodeSpec& code : {CodeSpec{"leopard16", 4096, 12288},
                               {"par2", 1000, 100},
                               {"jerasure-rs-van16", 1000, 100},
                               MakeRandomMatrixCode("matrix8", 200, 56),
                               MakeRandomMatrixCode("matrix16", 2048, 2048)}) {
    const uint32_t lost_count = std::min(code.k, code.m);
    const PlanRequest request = MakeRequest(code, lost_count, MakeIndexRange(0, lost_count));
    const bool is_slow = code.name == "matrix16";
    EXPECT_EQ(IsSlowToPlan(request), is_slow) << code.name;
    EXPECT_EQ(IsSlowToChoose(code, request.input_indexes, request.output_indexes), is_slow)
        << code.name;
  }
}

}  // namespace
}  // namespace parityd::testing
