// Strided batches with random layouts, against the reference encoder.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <random>

#include "common/crc32c.h"
#include "tests/client/fault_injecting_proxy.h"
#include "tests/client/test_stripe.h"

namespace parityd::testing {
namespace {

enum class StridedTransport { kMessages, kPool, kSharedInputs, kSharedOutputs, kShared };

// Some shards of many stripes in one layout, with random bytes in its gaps.
class StridedMemory {
 public:
  StridedMemory(Client& client, bool is_shared, std::mt19937_64& random, size_t stripe_count,
                size_t shard_count, size_t shard_bytes)
      : shard_bytes_(shard_bytes) {
    const auto draw_gap = [&] { return random() % 2 * (random() % 40) * 2; };
    const size_t slot_count = shard_count + random() % 2;
    const size_t inner_stride = shard_bytes + draw_gap();
    const bool is_shard_major = random() % 3 == 0;
    layout.shard_stride = is_shard_major ? stripe_count * inner_stride + draw_gap() : inner_stride;
    layout.stripe_stride = is_shard_major ? inner_stride : slot_count * inner_stride + draw_gap();
    if (random() % 2 == 0)
      layout.positions.assign_range(SampleIndexes(random, slot_count, shard_count));
    const size_t base = draw_gap();
    const size_t bytes = base + (slot_count - 1) * layout.shard_stride +
                         (stripe_count - 1) * layout.stripe_stride + shard_bytes;
    is_shared ? void(shared_ = client.AllocateShared(bytes).value()) : heap_.resize(bytes);
    layout.memory = (is_shared ? shared_->bytes() : MutableBytes(heap_)).subspan(base);
    FillSeeded(layout.memory, random());
  }

  MutableBytes GetShard(size_t stripe, size_t i) const {
    const size_t position = layout.positions.empty() ? i : layout.positions[i];
    return layout.memory.subspan(position * layout.shard_stride + stripe * layout.stripe_stride,
                                 shard_bytes_);
  }
  StridedBuffer<Bytes> AsInputs() const {
    return {layout.memory, layout.shard_stride, layout.stripe_stride, layout.positions};
  }
  Shard CopyMemory() const { return {layout.memory.begin(), layout.memory.end()}; }

  StridedBuffer<MutableBytes> layout;

 private:
  size_t shard_bytes_;
  std::unique_ptr<SharedBuffer> shared_;
  Shard heap_;
};

class StridedTest : public ::testing::TestWithParam<StridedTransport> {
 protected:
  using enum StridedTransport;

  static void SetUpTestSuite() { daemon_.emplace(GetTestedDevices()); }
  static void TearDownTestSuite() { daemon_.reset(); }

  void SetStripes(const CodeSpec& spec, size_t shard_bytes, size_t stripe_count) {
    code_ = {spec.name, spec.k, spec.m, spec.exponents, spec.matrix};
    references_ = {MakeReferenceStripe(spec, shard_bytes, 1),
                   MakeReferenceStripe(spec, shard_bytes, 2)};
    reference_numbers_.resize(stripe_count);
    std::ranges::generate(reference_numbers_, [&] { return random_() % 2; });
  }

  const Shard& GetExpectedShard(size_t stripe, uint32_t index) const {
    return references_[reference_numbers_[stripe]][index];
  }

  // Sets `batch_` to read the shards `given`, and `expected_memory_` to hold the shards `wanted`.
  void MakeBatch(const Indexes& given, const Indexes& wanted) {
    const size_t stripe_count = reference_numbers_.size();
    const size_t shard_bytes = references_[0][0].size();
    inputs_.emplace(*client_, GetParam() == kShared || GetParam() == kSharedInputs, random_,
                    stripe_count, given.size(), shard_bytes);
    outputs_.emplace(*client_, GetParam() == kShared || GetParam() == kSharedOutputs, random_,
                     stripe_count, std::max<size_t>(wanted.size(), 1), shard_bytes);
    const Shard initial_memory = outputs_->CopyMemory();
    for (size_t stripe = 0; stripe < stripe_count; ++stripe) {
      for (size_t i = 0; i < given.size(); ++i) {
        std::ranges::copy(GetExpectedShard(stripe, given[i]), inputs_->GetShard(stripe, i).begin());
      }
      for (size_t i = 0; i < wanted.size(); ++i) {
        std::ranges::copy(GetExpectedShard(stripe, wanted[i]),
                          outputs_->GetShard(stripe, i).begin());
      }
    }
    expected_memory_ = outputs_->CopyMemory();
    std::ranges::copy(initial_memory, outputs_->layout.memory.begin());
    batch_ = {stripe_count, shard_bytes, inputs_->AsInputs(), outputs_->layout, given, wanted};
  }

  bool HasExpectedOutputs() const { return outputs_->CopyMemory() == expected_memory_; }

  std::vector<ReconstructStripe> MakeStripeList() const {
    std::vector<ReconstructStripe> stripes(batch_.stripe_count);
    for (size_t stripe = 0; auto& [given, wanted] : stripes) {
      for (const uint32_t index : batch_.given) {
        given.push_back({index, inputs_->GetShard(stripe, given.size())});
      }
      for (const uint32_t index : batch_.wanted) {
        wanted.push_back({index, outputs_->GetShard(stripe, wanted.size())});
      }
      ++stripe;
    }
    return stripes;
  }

  void CheckEncodeAndVerify() {
    const uint32_t k = code_.data_shards;
    MakeBatch(SampleIndexes(random_, k, k), MakeIndexRange(k, code_.parity_shards));
    ASSERT_EQ(client_->EncodeStrided(code_, batch_), absl::OkStatus());
    ASSERT_TRUE(HasExpectedOutputs());

    MakeBatch(MakeIndexRange(0, k + code_.parity_shards), {});
    std::vector<bool> expected(batch_.stripe_count, true);
    for (const uint32_t stripe :
         SampleIndexes(random_, expected.size(), std::min<size_t>(3, expected.size() / 2))) {
      inputs_->GetShard(stripe, k)[random_() % batch_.shard_bytes] ^= 1;
      expected[stripe] = false;
    }
    ASSERT_EQ(client_->VerifyStrided(code_, batch_).value(), expected);
  }

  static inline std::optional<TestDaemon> daemon_;
  FaultInjectingProxy proxy_{*daemon_};
  std::unique_ptr<Client> client_ =
      proxy_.Connect(GetParam() == kMessages || GetParam() == kShared ? 0 : 32 << 20);
  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  Code code_;
  std::array<Shards, 2> references_;
  std::vector<uint8_t> reference_numbers_;  // For each stripe.
  std::optional<StridedMemory> inputs_;
  std::optional<StridedMemory> outputs_;
  Shard expected_memory_;
  StridedBatch batch_;
};

TEST_P(StridedTest, MatchesReferenceForRandomLayouts) {
  for (int round = 0; round < 16; ++round) {
    const CodeSpec spec = ChooseRandomCode(random_, 12);
    SCOPED_TRACE(absl::StrCat(spec.name, " in round ", round));
    const size_t shard_bytes = ChooseRandomShardBytes(random_, spec, round % 2 == 0 ? 12 : 3000);
    SetStripes(spec, shard_bytes, round % 5 == 0 ? 1 : 1 + random_() % 150);
    ASSERT_NO_FATAL_FAILURE(CheckEncodeAndVerify());

    // An update from all-zero data yields the parity.
    MakeBatch(SampleIndexes(random_, spec.k, spec.k), MakeIndexRange(spec.k, spec.m));
    ASSERT_EQ(client_->UpdateStrided(code_, batch_), absl::OkStatus());
    ASSERT_TRUE(HasExpectedOutputs());

    const Indexes lost = SampleIndexes(random_, spec.shard_count(), 1 + random_() % spec.m);
    const auto given = daemon_->Connect({.connections = 1})
                           ->ChooseShards(code_, GetComplement(spec.shard_count(), lost), lost);
    if (absl::IsFailedPrecondition(given.status()) || given.value().empty()) continue;
    MakeBatch(*given, lost);
    ASSERT_EQ(client_->ReconstructStrided(code_, batch_), absl::OkStatus());
    ASSERT_TRUE(HasExpectedOutputs());
  }
}

TEST_P(StridedTest, SplitsByStripesAndByColumns) {
  for (const auto& [shard_bytes, stripe_count] :
       {std::pair(20'002, 230), std::pair(4'300'002, 2)}) {
    SetStripes({"isal-cauchy8", 2, 1}, shard_bytes, stripe_count);
    proxy_.calls = 0;
    ASSERT_NO_FATAL_FAILURE(CheckEncodeAndVerify());
    EXPECT_EQ(proxy_.calls > 2, GetParam() != kShared);
  }
  // With few RPCs in flight, the pool has capacity for all of them.
  SetStripes({"isal-cauchy8", 2, 1}, 4096, 100);
  proxy_.request_bytes = 0;
  MakeBatch({0, 1}, {2});
  ASSERT_EQ(client_->EncodeStrided(code_, batch_), absl::OkStatus());
  EXPECT_EQ(proxy_.request_bytes > 4096, GetParam() == kMessages);
}

TEST_P(StridedTest, UpdatesFromOldAndNewBytes) {
  SetStripes({"isal-cauchy8", 1, 2}, 10, 9);
  MakeBatch({0, 0}, {1, 2});
  for (size_t stripe = 0; stripe < 9; ++stripe) std::ranges::fill(inputs_->GetShard(stripe, 0), 0);
  batch_.old_and_new = true;
  ASSERT_EQ(client_->UpdateStrided(code_, batch_), absl::OkStatus());
  EXPECT_TRUE(HasExpectedOutputs());
}

TEST_P(StridedTest, RejectsInvalidLayoutsWithoutAnRpc) {
  SetStripes({"rs-simd16", 3, 2}, 10, 9);
  MakeBatch({0, 1, 2}, {3, 4});
  const std::function<void(StridedBatch&)> mutations[] = {
      [](StridedBatch& batch) { batch.stripe_count = SIZE_MAX; },
      [](StridedBatch& batch) { batch.shard_bytes = 9; },
      [](StridedBatch& batch) { batch.shard_bytes = 0; },
      [](StridedBatch& batch) { batch.inputs.stripe_stride = SIZE_MAX / 8 + 1; },
      [](StridedBatch& batch) { batch.inputs.shard_stride = SIZE_MAX / 2 + 1; },
      [](StridedBatch& batch) { batch.inputs.positions = {0, 1}; },
      [](StridedBatch& batch) { batch.outputs.positions = {0, UINT64_MAX}; },
      [](StridedBatch& batch) { batch.outputs.positions = {1, 1}; },
      [](StridedBatch& batch) { batch.outputs.stripe_stride = 8; },
      [](StridedBatch& batch) { batch.outputs.memory = batch.outputs.memory.first(179); },
      [](StridedBatch& batch) { batch.inputs = {batch.outputs.memory, 2, 10}; }};
  for (int i = 0; const auto& mutate : mutations) {
    StridedBatch invalid = batch_;
    mutate(invalid);
    EXPECT_TRUE(absl::IsInvalidArgument(client_->EncodeStrided(code_, invalid))) << i;
    ++i;
  }
  std::vector<uint32_t> crcs;
  EXPECT_TRUE(absl::IsInvalidArgument(client_->EncodeStrided(code_, batch_, {.crcs = &crcs})));
  EXPECT_EQ(client_->EncodeStrided(code_, {}), absl::OkStatus());
  EXPECT_EQ(proxy_.calls, 0);
}

TEST_P(StridedTest, EvenlySpacedBatchKeepsStatusesAndCrcsOfEachStripe) {
  int strided_count = 0;
  proxy_.on_request = [&](google::protobuf::Message& request) {
    strided_count += dynamic_cast<v1::CodeStridedRequest*>(&request) != nullptr ? 1 : 0;
  };
  SetStripes({"isal-cauchy8", 3, 3}, 1001, 50);
  MakeBatch({5, 1, 3, 4}, {2, 0});
  std::vector<ReconstructStripe> stripes = MakeStripeList();
  std::vector<absl::Status> expected(50);
  EXPECT_EQ(client_->ReconstructBatch(code_, stripes), expected);
  EXPECT_TRUE(HasExpectedOutputs());
  EXPECT_EQ(strided_count, 1);

  std::vector<uint32_t> crcs;
  EXPECT_EQ(client_->ReconstructBatch(code_, stripes, {.crcs = &crcs}), expected);
  EXPECT_EQ(crcs.at(49 * 6 + 4), Crc32c(GetExpectedShard(49, 2)));
  std::swap(stripes[49].wanted[0].index, stripes[49].wanted[1].index);
  EXPECT_EQ(client_->ReconstructBatch(code_, stripes), expected);
  EXPECT_TRUE(std::ranges::equal(stripes[49].wanted[0].bytes, GetExpectedShard(49, 0)));
  EXPECT_EQ(strided_count, 1);

  MakeBatch({5, 1, 3, 4}, {2, 0});
  stripes = MakeStripeList();
  inputs_->GetShard(17, 1)[500] ^= 1;
  for (size_t i = 0; const absl::Status& status : client_->ReconstructBatch(code_, stripes)) {
    EXPECT_TRUE(i == 17 ? absl::IsDataLoss(status)
                        : status.ok() && std::ranges::equal(stripes[i].wanted[0].bytes,
                                                            GetExpectedShard(i, 2)))
        << i << " " << status;
    ++i;
  }
  EXPECT_EQ(strided_count, 2);
}

TEST_P(StridedTest, RetriesCorruptPackedMessages) {
  SetStripes({"isal-cauchy8", 3, 3}, 10, 20);
  MakeBatch({0, 1, 2}, {3, 4, 5});
  const auto corrupt_call = [&](int call, auto& message) {
    if (proxy_.calls == call && message.has_packed())
      message.mutable_packed()->mutable_data()->back() ^= 1;
  };
  proxy_.on_request = [&](auto& request) {
    corrupt_call(1, dynamic_cast<v1::CodeStridedRequest&>(request));
  };
  proxy_.on_response = [&](auto&, auto& response) {
    corrupt_call(2, dynamic_cast<v1::CodeStridedResponse&>(response));
    return grpc::Status::OK;
  };
  ASSERT_EQ(client_->EncodeStrided(code_, batch_), absl::OkStatus());
  EXPECT_TRUE(HasExpectedOutputs());
  EXPECT_EQ(proxy_.calls, GetParam() == kShared ? 1 : 3);
}

TEST_P(StridedTest, CancellationInvalidatesOnlySharedOutputs) {
  SetStripes({"isal-cauchy8", 2, 2}, 4096, 20);
  MakeBatch({0, 1}, {2, 3});
  std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(client_->EncodeStrided(code_, batch_, {.stop = stop.get_token()})));
  EXPECT_EQ(client_->EncodeStrided(code_, batch_).code(),
            GetParam() == kShared || GetParam() == kSharedOutputs
                ? absl::StatusCode::kFailedPrecondition
                : absl::StatusCode::kOk);
}

INSTANTIATE_TEST_SUITE_P(Transports, StridedTest,
                         ::testing::Values(StridedTransport::kMessages, StridedTransport::kPool,
                                           StridedTransport::kSharedInputs,
                                           StridedTransport::kSharedOutputs,
                                           StridedTransport::kShared));

TEST(StridedLimitsTest, ReconstructsInPlaceBeyondTheStripeLimitOfOneRpc) {
  const TestDaemon daemon(GetTestedDevices());
  const auto client = daemon.Connect();
  constexpr size_t kStripeCount = (1 << 20) + 3;
  const auto buffer = client->AllocateShared(kStripeCount * 4).value();
  const MutableBytes memory = buffer->bytes();
  FillSeeded(memory, 1);
  // The parity of backblaze8 1+1 is a copy of the data.
  Shard expected(memory.begin(), memory.end());
  for (size_t i = 0; i < expected.size(); i += 4) std::memcpy(&expected[i], &expected[i + 2], 2);
  ASSERT_EQ(client->ReconstructStrided(
                {"backblaze8", 1, 1},
                {kStripeCount, 2, {memory, 2, 4, {1}}, {memory, 2, 4, {0}}, {1}, {0}}),
            absl::OkStatus());
  EXPECT_EQ(std::memcmp(memory.data(), expected.data(), expected.size()), 0);
}

}  // namespace
}  // namespace parityd::testing
