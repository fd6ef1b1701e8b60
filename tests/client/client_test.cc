// The client library against the real daemon.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <future>

#include "tests/client/stock_stream.h"
#include "tests/client/test_stripe.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

// The parameter says whether the shards are in shared memory.
class ClientTest : public ::testing::TestWithParam<bool> {
 protected:
  static void SetUpTestSuite() { daemon_.emplace(GetTestedDevices()); }
  static void TearDownTestSuite() { daemon_.reset(); }

  TestStripe MakeStripe(const CodeSpec& code, size_t bytes, uint64_t seed = 1) {
    return {*client_, GetParam(), code, bytes, seed};
  }

  static inline std::optional<TestDaemon> daemon_;
  std::unique_ptr<Client> client_ = daemon_->Connect();
};

TEST_P(ClientTest, EncodesAndReconstructsRandomStripes) {
  std::mt19937_64 random(4);
  for (int round = 0; round < 60; ++round) {
    const CodeSpec code = round == 0 ? kTiled : ChooseRandomCode(random, 30);
    const TestStripe stripe = MakeStripe(
        code, round == 0 ? kTiledBytes : ChooseRandomShardBytes(random, code, 9000), round);
    const auto [data, parity] = stripe.EraseParity();
    std::string device;
    ASSERT_EQ(client_->Encode(stripe.code, data, parity, {.device = &device}), absl::OkStatus());
    ASSERT_TRUE(stripe.IsIntact()) << code.name << " in round " << round;
    EXPECT_EQ(device, client_->ListDevices().value().devices(0).name());

    const Indexes lost = SampleIndexes(random, code.shard_count(), 1 + random() % code.m);
    const auto read =
        client_->ChooseShards(stripe.code, GetComplement(code.shard_count(), lost), lost);
    if (absl::IsFailedPrecondition(read.status())) continue;
    ASSERT_EQ(
        client_->Reconstruct(stripe.code, stripe.GetInputs(read.value()), stripe.EraseShards(lost)),
        absl::OkStatus());
    ASSERT_TRUE(stripe.IsIntact()) << code.name << " in round " << round;
  }
}

TEST_P(ClientTest, InvalidStripeDoesNotFailItsBatch) {
  const CodeSpec code{"backblaze8", 4, 2};
  std::mt19937_64 random(6);
  std::deque<TestStripe> stripes;
  std::vector<ReconstructStripe> batch;
  for (int i = 0; i < 300; ++i) {
    const TestStripe& stripe = stripes.emplace_back(*client_, GetParam() && i % 3 == 0, code,
                                                    i == 150 ? 1'500'001 : 1 + i, i);
    const Indexes lost = SampleIndexes(random, 6, 2);
    batch.push_back({stripe.GetInputs(GetComplement(6, lost)), stripe.EraseShards(lost)});
  }
  batch[3].given[0].index = 6;                                   // Rejected by the daemon.
  batch[9].given[1].bytes = batch[9].given[1].bytes.subspan(2);  // Rejected by the client.
  const std::vector<absl::Status> statuses = client_->ReconstructBatch(stripes[0].code, batch);
  for (size_t i = 0; i < batch.size(); ++i) {
    EXPECT_EQ(absl::IsInvalidArgument(statuses[i]), i == 3 || i == 9) << i << " " << statuses[i];
    EXPECT_EQ(stripes[i].IsIntact(), statuses[i].ok()) << i;
  }
}

TEST_P(ClientTest, RejectsOverlappingOutputs) {
  const TestStripe a = MakeStripe({"isal-cauchy8", 2, 1}, 10);
  const TestStripe b = MakeStripe({"isal-cauchy8", 2, 1}, 10);
  std::array stripes = {a.EraseParity(), b.EraseParity()};
  EXPECT_THAT(client_->Encode(a.code, stripes[0].data, {{MutableBytes(a.shards[0].data() + 5, 10)}})
                  .ToString(),
              HasSubstr("overlaps"));
  stripes[1].parity = stripes[0].parity;
  EXPECT_THAT(client_->EncodeBatch(a.code, stripes),
              Each(::testing::Truly(absl::IsInvalidArgument)));
}

TEST_P(ClientTest, LocatesCorruptionInDifferentTiles) {
  const TestStripe stripe = MakeStripe(kTiled, kTiledBytes);
  EXPECT_TRUE(client_->Verify(stripe.code, stripe.GetAllInputs()).value());
  EXPECT_TRUE(client_->Locate(stripe.code, stripe.GetAllInputs()).value().corrupt.empty());
  stripe.shards[1][5] ^= 1;
  stripe.shards[8].back() ^= 0x80;
  EXPECT_FALSE(client_->Verify(stripe.code, stripe.GetAllInputs()).value());
  const Located located = client_->Locate(stripe.code, stripe.GetAllInputs()).value();
  ASSERT_EQ(located.corrupt.size(), 2);
  EXPECT_EQ(located.certain_up_to, 3);
  for (const auto& [index, bytes] : located.corrupt) {
    EXPECT_TRUE(bytes == stripe.expected[index] && index % 7 == 1);
  }

  stripe.shards[4][kTiledBytes / 2] ^= 2;
  EXPECT_TRUE(absl::IsDataLoss(client_->Locate(stripe.code, stripe.GetAllInputs()).status()));
  EXPECT_TRUE(absl::IsDataLoss(client_->Reconstruct(
      stripe.code, stripe.GetInputs({1, 2, 3, 5, 6, 7}), stripe.EraseShards({0}))));
}

TEST_P(ClientTest, UpdateKeepsParityConsistent) {
  const TestStripe before = MakeStripe(kTiled, kTiledBytes, 1);
  const TestStripe after = MakeStripe(kTiled, kTiledBytes, 2);
  const auto changes = after.EraseParity().parity;
  ASSERT_TRUE(
      client_->Update(before.code, before.GetInputs({3, 1}), after.GetInputs({1, 3}), changes)
          .ok());
  for (const int index : {1, 3}) {
    std::ranges::copy(after.shards[index], before.shards[index].begin());
  }
  for (size_t i = 0; i < changes.size(); ++i) {
    std::ranges::transform(changes[i], before.shards[5 + i], before.shards[5 + i].begin(),
                           std::bit_xor());
  }
  EXPECT_TRUE(client_->Verify(before.code, before.GetAllInputs()).value());
  EXPECT_TRUE(absl::IsInvalidArgument(
      client_->Update(before.code, before.GetInputs({1, 1}), after.GetInputs({3, 3}), changes)));
}

TEST_P(ClientTest, EncodesProgressivelyInAnyOrder) {
  const TestStripe stripe = MakeStripe({"rs-simd16", 5, 2}, kTiledBytes);
  const auto encode = [&](const Indexes& order) {
    const auto encoder = client_->StartProgressiveEncode(stripe.code, kTiledBytes).value();
    for (const uint32_t index : order) encoder->Add(index, stripe.shards[index]).IgnoreError();
    return encoder->Finish(stripe.EraseParity().parity);
  };
  EXPECT_THAT(encode({0, 1, 2, 4}).ToString(), HasSubstr("shard 3 is missing"));
  EXPECT_THAT(encode({0, 1, 1, 2, 3, 4}).ToString(), HasSubstr("1 is repeated"));
  EXPECT_EQ(encode({3, 0, 4, 2, 1}), absl::OkStatus());
  EXPECT_TRUE(stripe.IsIntact());
  EXPECT_TRUE(absl::IsInvalidArgument(client_->StartProgressiveEncode(stripe.code, 3).status()));
  EXPECT_TRUE(
      absl::IsResourceExhausted(client_->StartProgressiveEncode(stripe.code, 1ULL << 62).status()));
}

TEST_P(ClientTest, CancellationInvalidatesOnlySharedOutputs) {
  const TestStripe stripe = MakeStripe({"leopard16", 3, 2}, 640);
  const auto [data, parity] = stripe.EraseParity();
  std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(
      absl::IsCancelled(client_->Encode(stripe.code, data, parity, {.stop = stop.get_token()})));
  EXPECT_EQ(client_->Encode(stripe.code, data, parity).code(),
            GetParam() ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kOk);
}

INSTANTIATE_TEST_SUITE_P(SharedMemory, ClientTest, ::testing::Bool());

// A daemon whose staging is held by streams that do not read their responses.
class FullDaemonTest : public ::testing::Test {
 protected:
  FullDaemonTest() {
    for (grpc::ClientContext& context : contexts_) {
      streams_.emplace_back(OpenStream(daemon_, context))->Write(MakeReplicationTile(2 << 20, 2));
    }
    EXPECT_TRUE(WaitUntil([&] {
      return daemon_->GetStats().jobs.succeeded == 2 && GetMemoryStats().waiter_count == 1;
    }));
  }

  MemoryBudget::Stats GetMemoryStats() const { return daemon_->GetStats().memory; }
  void ReleaseStaging() {
    for (grpc::ClientContext& context : contexts_) context.TryCancel();
  }

  const TestDaemon daemon_{{.devices = "cpu"},
                           {.resources = {.memory_bytes = ServerResources::kMinMemoryBytes,
                                          .stall_timeout = absl::InfiniteDuration(),
                                          .admission_timeout = absl::ZeroDuration()}}};
  std::array<grpc::ClientContext, 3> contexts_;
  std::vector<decltype(OpenStream(daemon_, contexts_[0]))> streams_;
};

TEST_F(FullDaemonTest, RetriesRejectedStripes) {
  const auto client = daemon_.Connect({.shared_pool_bytes = 0});
  std::deque<TestStripe> stripes;
  std::vector<EncodeStripe> batch;
  batch.reserve(600);
  for (int i = 0; i < 600; ++i) {
    batch.push_back(
        stripes.emplace_back(*client, false, CodeSpec{"par2", 8, 3}, 1024, i).EraseParity());
  }
  auto statuses =
      std::async(std::launch::async, [&] { return client->EncodeBatch(stripes[0].code, batch); });
  EXPECT_TRUE(WaitUntil([&] { return client->GetStats().value().jobs_refused() > 0; }));
  ReleaseStaging();
  EXPECT_THAT(statuses.get(), Each(absl::OkStatus()));
  EXPECT_TRUE(std::ranges::all_of(stripes, &TestStripe::IsIntact));
}

TEST(ClientUnderLoadTest, TimeoutsDoNotAffectOtherCalls) {
  const TestDaemon daemon(GetTestedDevices());
  const auto client = daemon.Connect();
  std::atomic<int> finished = 0;
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int t = 0; t < 8; ++t) {
    threads.emplace_back([&, t] {
      const TestStripe stripe(*client, false, {"leopard16", 10, 4}, 4096, t);
      for (int i = 0; i < 1250; ++i) {
        const auto [data, parity] = stripe.EraseParity();
        const absl::Duration timeout =
            i % 10 == 0 ? absl::Minutes(1) : absl::Microseconds(i % 51 * 100);
        const absl::Status status = client->Encode(stripe.code, data, parity, {.timeout = timeout});
        ASSERT_TRUE(status.ok() ? stripe.IsIntact() : i % 10 != 0) << status;
        finished += status.ok() ? 1 : 0;
      }
    });
  }
  threads.clear();
  EXPECT_GE(finished, 1000);
  EXPECT_LT(finished, 10000);
}

TEST_F(FullDaemonTest, StreamWaitsForMemory) {
  grpc::ClientContext context;
  const auto stream = OpenStream(daemon_, context);
  const v1::EncodeStreamRequest request = MakeReplicationTile(64 << 10, 8);
  const std::jthread writer([&] {
    for (int i = 0; i < 7; ++i) stream->Write(request);
    stream->WriteLast(request, {});
  });
  EXPECT_TRUE(WaitUntil([&] { return GetMemoryStats().waiter_count > 1; }));
  ReleaseStaging();
  int correct_count = 0;
  for (v1::EncodeStreamResponse reply; stream->Read(&reply);) {
    correct_count += reply.tile().shards(29).data() == request.tile().shards(0).data() ? 1 : 0;
  }
  EXPECT_EQ(stream->Finish().error_message(), "");
  EXPECT_EQ(correct_count, 8);
}

TEST(ClientUnderLoadTest, StreamWithUnreadResponsesIsCancelled) {
  const TestDaemon daemon(GetTestedDevices(),
                          {.resources = {.stall_timeout = absl::Milliseconds(50)}});
  grpc::ClientContext context;
  const auto stream = OpenStream(daemon, context);
  const v1::EncodeStreamRequest request = MakeReplicationTile(1 << 17, 1 << 20);
  while (stream->Write(request)) continue;
  for (v1::EncodeStreamResponse unread; stream->Read(&unread);) continue;
  EXPECT_EQ(stream->Finish().error_code(), grpc::StatusCode::CANCELLED);
}

}  // namespace
}  // namespace parityd::testing
