// CRCs, retries and metadata, tested through a proxy that corrupts messages.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>

#include "common/crc32c.h"
#include "common/error_reason.h"
#include "tests/client/fault_injecting_proxy.h"
#include "tests/client/test_stripe.h"

namespace parityd::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using Message = FaultInjectingProxy::Message;

const CodeSpec kSmall{"isal-cauchy8", 3, 3};
constexpr int kAlways = 1000;

MATCHER_P(IsCrcMismatchOfShard, index, "") {
  return absl::IsDataLoss(arg) && GetReason(arg) == kCrcMismatchReason &&
         arg.message().find(absl::StrCat("shard ", index, " ")) == 0;
}

void FlipBit(v1::Shard* shard) { shard->mutable_data()->back() ^= 4; }

std::vector<uint32_t> ComputeExpectedCrcs(const TestStripe& stripe, const Indexes& indexes) {
  std::vector<uint32_t> crcs;
  for (const uint32_t index : indexes) crcs.push_back(Crc32c(stripe.expected[index]));
  return crcs;
}

class IntegrityTest : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { daemon_.emplace(GetTestedDevices()); }
  static void TearDownTestSuite() { daemon_.reset(); }

  // Returns a hook that applies `mutate` to the next `max_count` messages of type `Type`.
  template <typename Type, typename Mutate>
  static auto MakeMutator(int max_count, Mutate mutate) {
    return [max_count, mutate](Message& message) mutable {
      if (auto* typed = dynamic_cast<Type*>(&message); typed && max_count-- > 0) mutate(*typed);
    };
  }
  template <typename Type, typename Mutate>
  void MutateRequests(int max_count, Mutate mutate) {
    proxy_.on_request = MakeMutator<Type>(max_count, mutate);
  }
  template <typename Type, typename Mutate>
  void MutateResponses(int max_count, Mutate mutate) {
    proxy_.on_response = [apply = MakeMutator<Type>(max_count, mutate)](auto&,
                                                                        Message& reply) mutable {
      apply(reply);
      return grpc::Status::OK;
    };
  }

  absl::Status Encode(const TestStripe& stripe, const CallOptions& options = {}) {
    const auto [data, parity] = stripe.EraseParity();
    absl::Status status = client_->Encode(stripe.code, data, parity, options);
    EXPECT_TRUE(!status.ok() || stripe.IsIntact());
    return status;
  }

  static inline std::optional<TestDaemon> daemon_;
  FaultInjectingProxy proxy_{*daemon_};
  std::unique_ptr<Client> client_ = proxy_.Connect();
};

TEST_F(IntegrityTest, CorruptRequestIsRetriedThenReported) {
  const TestStripe stripe(*client_, false, kSmall, 5000);
  const auto corrupt = [](v1::EncodeRequest& request) { FlipBit(request.mutable_shards(1)); };
  MutateRequests<v1::EncodeRequest>(3, corrupt);
  EXPECT_EQ(Encode(stripe), absl::OkStatus());
  EXPECT_EQ(proxy_.calls, 4);
  MutateRequests<v1::EncodeRequest>(kAlways, corrupt);
  EXPECT_THAT(Encode(stripe), IsCrcMismatchOfShard(1));
  EXPECT_EQ(proxy_.calls, 8);
}

TEST_F(IntegrityTest, CorruptResponseIsRetriedThenReported) {
  const TestStripe stripe(*client_, false, kTiled, kTiledBytes);
  const auto corrupt = [](v1::EncodeResponse& reply) { FlipBit(reply.mutable_shards(2)); };
  MutateResponses<v1::EncodeResponse>(3, corrupt);
  std::vector<uint32_t> crcs;
  EXPECT_EQ(Encode(stripe, {.crcs = &crcs}), absl::OkStatus());
  EXPECT_EQ(crcs, ComputeExpectedCrcs(stripe, MakeIndexRange(0, 10)));
  MutateResponses<v1::EncodeResponse>(kAlways, corrupt);
  EXPECT_THAT(Encode(stripe), IsCrcMismatchOfShard(7));
}

TEST_F(IntegrityTest, RejectsResponseWithoutCrcs) {
  MutateResponses<v1::EncodeResponse>(kAlways, [](v1::EncodeResponse& reply) {
    for (v1::Shard& shard : *reply.mutable_shards()) shard.clear_crc32c();
    reply.clear_shared_crc32c();
  });
  EXPECT_THAT(Encode({*client_, false, kSmall, 64}).ToString(), HasSubstr("lacks the CRC32Cs"));
  EXPECT_TRUE(absl::IsUnimplemented(Encode({*client_, true, kSmall, 64}, {.check_shared = true})));
}

TEST_F(IntegrityTest, RetriesOnlyFailedStripesOfBatch) {
  std::deque<TestStripe> stripes;
  std::vector<EncodeStripe> batch(6);
  for (int i = 0; i < 6; ++i) {
    batch[i] = stripes.emplace_back(*client_, false, kSmall, 100 + i, i).EraseParity();
  }
  std::vector<int> sizes;
  MutateRequests<v1::EncodeBatchRequest>(kAlways, [&](v1::EncodeBatchRequest& request) {
    if (sizes.empty()) FlipBit(request.mutable_stripes(1)->mutable_shards(0));
    sizes.push_back(request.stripes_size());
  });
  MutateResponses<v1::EncodeBatchResponse>(1, [](v1::EncodeBatchResponse& reply) {
    FlipBit(reply.mutable_stripes(3)->mutable_shards(0));
    reply.mutable_statuses(4)->set_code(grpc::UNAVAILABLE);
  });
  EXPECT_THAT(client_->EncodeBatch(stripes[0].code, batch), Each(absl::OkStatus()));
  EXPECT_TRUE(std::ranges::all_of(stripes, &TestStripe::IsIntact));
  EXPECT_THAT(sizes, ElementsAre(6, 3));
}

TEST_F(IntegrityTest, CancellationInterruptsRetryDelay) {
  std::stop_source stop;
  std::jthread stopper;
  proxy_.on_response = [&](grpc::ServerContext& context, Message&) {
    context.AddTrailingMetadata(kAnsweredMetadataKey, "1");
    context.AddTrailingMetadata(kRetryAfterMetadataKey, "36000000");
    stopper = std::jthread([&] {
      absl::SleepFor(absl::Milliseconds(50));
      stop.request_stop();
    });
    return grpc::Status(grpc::UNAVAILABLE, "busy");
  };
  const CallOptions options{.timeout = absl::Hours(100), .stop = stop.get_token()};
  const absl::Status status = Encode({*client_, true, kSmall, 64}, options);
  EXPECT_TRUE(absl::IsCancelled(status));
  EXPECT_THAT(status.ToString(), Not(HasSubstr("invalidated")));
}

TEST_F(IntegrityTest, DoesNotRetryIfPushbackExceedsDeadline) {
  proxy_.on_response = [](grpc::ServerContext& context, Message& reply) {
    context.AddTrailingMetadata(kRetryAfterMetadataKey, "3600000");
    auto* batch = dynamic_cast<v1::EncodeBatchResponse*>(&reply);
    if (batch == nullptr) return grpc::Status(grpc::UNAVAILABLE, "busy");
    batch->mutable_statuses(1)->set_code(grpc::UNAVAILABLE);
    return grpc::Status::OK;
  };
  const TestStripe a(*client_, false, kSmall, 64);
  const TestStripe b(*client_, false, kSmall, 64);
  EXPECT_TRUE(absl::IsUnavailable(Encode(a)));
  EXPECT_THAT(client_->EncodeBatch(a.code, {{a.EraseParity(), b.EraseParity()}}),
              ElementsAre(absl::OkStatus(), absl::UnavailableError("")));
  EXPECT_EQ(proxy_.calls, 2);
}

TEST_F(IntegrityTest, CorruptCorrectionIsRetried) {
  for (const bool shared : {false, true}) {
    const TestStripe stripe(*client_, shared, kSmall, 3000);
    stripe.shards[4][7] ^= 1;
    MutateResponses<v1::LocateResponse>(1, [](auto& reply) { FlipBit(reply.mutable_shards(0)); });
    const Located located = client_->Locate(stripe.code, stripe.GetAllInputs()).value();
    EXPECT_EQ(located.corrupt.at(0).bytes, stripe.expected[4]);
  }
  EXPECT_EQ(proxy_.calls, 4);
}

TEST_F(IntegrityTest, CorruptPieceFailsProgressiveEncode) {
  const TestStripe stripe(*client_, false, kSmall, 3000);
  const auto encode = [&] {
    const auto encoder = client_->StartProgressiveEncode(stripe.code, 3000).value();
    for (const uint32_t index : {2, 0, 1}) encoder->Add(index, stripe.shards[index]).IgnoreError();
    return encoder->Finish(stripe.EraseParity().parity);
  };
  const auto corrupt = [](auto& message) {
    if (message.shards_size() > 0) FlipBit(message.mutable_shards(0));
  };
  MutateRequests<v1::EncodeProgressiveRequest>(2, corrupt);
  EXPECT_THAT(encode(), IsCrcMismatchOfShard(2));
  MutateResponses<v1::EncodeProgressiveResponse>(1, corrupt);
  EXPECT_THAT(encode(), IsCrcMismatchOfShard(3));
}

// gRPC can mistake a close without a message for a flow control violation.
TEST_F(IntegrityTest, ProgressiveEncodeClosesWithMessage) {
  const TestStripe stripe(*client_, false, kSmall, 3000);
  std::atomic<size_t> last_request_bytes = 0;
  proxy_.on_request = [&](auto& request) { last_request_bytes = request.ByteSizeLong(); };
  const auto encoder = client_->StartProgressiveEncode(stripe.code, 3000).value();
  for (const uint32_t index : {0, 1, 2})
    ASSERT_EQ(encoder->Add(index, stripe.shards[index]), absl::OkStatus());
  EXPECT_EQ(encoder->Finish(stripe.EraseParity().parity), absl::OkStatus());
  EXPECT_TRUE(stripe.IsIntact());
  EXPECT_EQ(last_request_bytes, 0);
}

TEST_F(IntegrityTest, CheckSharedDetectsStrayWrite) {
  const TestStripe stripe(*client_, true, kTiled, kTiledBytes);
  const auto write_stray_byte = [&](auto&) { stripe.shards[9][kTiledBytes / 3] ^= 1; };
  MutateResponses<v1::EncodeResponse>(2, write_stray_byte);
  EXPECT_EQ(Encode(stripe, {.check_shared = true}), absl::OkStatus());
  EXPECT_EQ(proxy_.calls, 3);
  MutateResponses<v1::EncodeResponse>(kAlways, write_stray_byte);
  EXPECT_THAT(Encode(stripe, {.check_shared = true}), IsCrcMismatchOfShard(9));
  MutateRequests<v1::EncodeRequest>(kAlways, [&](auto&) { stripe.shards[2][0] ^= 1; });
  EXPECT_THAT(Encode(stripe, {.check_shared = true}), IsCrcMismatchOfShard(2));
}

TEST_F(IntegrityTest, ExactlyOneSideReadsSharedShardsUnlessCallerOptsOut) {
  const TestStripe stripe(*client_, true, kSmall, 3000);
  // Whether the request leaves the inputs and the outputs for the daemon to read.
  std::pair<bool, bool> daemon_reads;
  MutateRequests<v1::EncodeRequest>(kAlways, [&](const v1::EncodeRequest& request) {
    daemon_reads = {!std::ranges::all_of(request.shards(), &v1::Shard::has_crc32c),
                    !request.shared_memory().caller_verifies_outputs()};
  });
  const std::vector<uint32_t> input_crcs = ComputeExpectedCrcs(stripe, {0, 1, 2});
  std::vector<uint32_t> crcs;
  const std::pair<CallOptions, std::pair<bool, bool>> cases[] = {
      {{}, {true, true}},
      {{.crcs = &crcs}, {true, true}},
      {{.check_shared = true}, {false, false}},
      {{.input_crcs = input_crcs}, {false, true}},
      {{.crcs = &crcs, .caller_verifies_outputs = true}, {true, false}}};
  for (const auto& [options, expected] : cases) {
    ASSERT_EQ(Encode(stripe, options), absl::OkStatus());
    EXPECT_EQ(daemon_reads, expected);
  }
  EXPECT_EQ(crcs, ComputeExpectedCrcs(stripe, MakeIndexRange(0, 6)));
  EXPECT_TRUE(absl::IsInvalidArgument(Encode(stripe, {.caller_verifies_outputs = true})));
  EXPECT_TRUE(absl::IsInvalidArgument(
      client_->StartProgressiveEncode(stripe.code, 3000, {.caller_verifies_outputs = true})
          .status()));
}

TEST_F(IntegrityTest, ConnectionLimitIsRetriedOnlyForConnectTimeout) {
  proxy_.on_response = [](grpc::ServerContext& context, Message&) {
    context.AddTrailingMetadata(kReasonMetadataKey, std::string(kConnectionLimitReason));
    context.AddTrailingMetadata(kRetryAfterMetadataKey, "3600000");
    return grpc::Status(grpc::UNAVAILABLE, "");
  };
  const absl::Status status = Encode({*client_, false, kSmall, 64}, {.timeout = absl::Hours(100)});
  EXPECT_EQ(GetReason(status), kConnectionLimitReason);
}

TEST_F(IntegrityTest, AbortedCallInvalidatesOutputBuffers) {
  const TestStripe stripe(*client_, true, kSmall, 64);
  proxy_.on_response = [](auto&, auto&) { return grpc::Status(grpc::ABORTED, "hung"); };
  EXPECT_TRUE(absl::IsAborted(Encode(stripe)));
  EXPECT_TRUE(absl::IsFailedPrecondition(Encode(stripe)));
  EXPECT_EQ(proxy_.calls, 1);
}

TEST_F(IntegrityTest, SendsClientIdAndPriority) {
  std::vector<std::string> clients;
  std::vector<size_t> background;
  proxy_.on_response = [&](grpc::ServerContext& context, Message&) {
    const grpc::string_ref name = context.client_metadata().find(kClientHeader)->second;
    clients.emplace_back(name.begin(), name.end());
    background.push_back(context.client_metadata().count(kPriorityHeader));
    return grpc::Status::OK;
  };
  const TestStripe stripe(*client_, false, kSmall, 64);
  ASSERT_TRUE(Encode(stripe).ok() && Encode(stripe, {.priority = Priority::kBackground}).ok());
  client_ = proxy_.Connect();
  ASSERT_TRUE(Encode(stripe).ok());
  EXPECT_THAT(background, ElementsAre(0, 1, 0));
  EXPECT_THAT(clients, ElementsAre(clients[0], clients[0], ::testing::Ne(clients[0])));
}

// The parameters say whether the shards are in shared memory, and give their size.
class StoredCrcsTest : public ::testing::TestWithParam<std::tuple<bool, size_t>> {
 protected:
  const TestDaemon daemon_{GetTestedDevices()};
  const std::unique_ptr<Client> client_ = daemon_.Connect();
  const TestStripe stripe_{*client_, std::get<0>(GetParam()), kTiled, std::get<1>(GetParam())};
  std::vector<uint32_t> crcs_;
};

TEST_P(StoredCrcsTest, ReconstructChecksInputCrcsAndReturnsAllCrcs) {
  const Indexes given = {7, 0, 9, 3, 2};
  const std::vector<uint32_t> stored = ComputeExpectedCrcs(stripe_, given);
  const auto reconstruct = [&] {
    return client_->Reconstruct(stripe_.code, stripe_.GetInputs(given), stripe_.EraseShards({8, 1}),
                                {.input_crcs = stored, .crcs = &crcs_});
  };
  ASSERT_EQ(reconstruct(), absl::OkStatus());
  EXPECT_TRUE(stripe_.IsIntact());
  EXPECT_EQ(crcs_, ComputeExpectedCrcs(stripe_, {7, 0, 9, 3, 2, 8, 1}));
  stripe_.shards[9][100] ^= 1;
  EXPECT_THAT(reconstruct(), IsCrcMismatchOfShard(9));
  EXPECT_TRUE(absl::IsInvalidArgument(
      client_->Verify(stripe_.code, stripe_.GetAllInputs(), {.input_crcs = stored}).status()));
}

TEST_P(StoredCrcsTest, ProgressiveEncodeChecksAndReturnsCrcs) {
  const std::vector<uint32_t> stored = ComputeExpectedCrcs(stripe_, MakeIndexRange(0, 5));
  const auto encode = [&](const CallOptions& options) {
    const auto encoder =
        client_->StartProgressiveEncode(stripe_.code, stripe_.shards[0].size(), options).value();
    for (const uint32_t i : {4, 2, 0, 1, 3}) encoder->Add(i, stripe_.shards[i]).IgnoreError();
    return encoder->Finish(stripe_.EraseParity().parity);
  };
  ASSERT_EQ(encode({.check_shared = true, .crcs = &crcs_}), absl::OkStatus());
  EXPECT_EQ(crcs_, ComputeExpectedCrcs(stripe_, MakeIndexRange(0, 10)));
  EXPECT_EQ(encode({.input_crcs = stored}), absl::OkStatus());
  stripe_.shards[1][100] ^= 1;
  EXPECT_THAT(encode({.input_crcs = stored}), IsCrcMismatchOfShard(1));
}

TEST_P(StoredCrcsTest, BatchHasCrcsForEachStripe) {
  const TestStripe other(*client_, std::get<0>(GetParam()), kTiled, 64, 2);
  std::vector<uint32_t> stored = ComputeExpectedCrcs(other, MakeIndexRange(0, 5));
  stored.append_range(ComputeExpectedCrcs(stripe_, MakeIndexRange(0, 5)));
  other.shards[3][0] ^= 1;
  EXPECT_THAT(client_->EncodeBatch(other.code, {{other.EraseParity(), stripe_.EraseParity()}},
                                   {.input_crcs = stored, .crcs = &crcs_}),
              ElementsAre(IsCrcMismatchOfShard(3), absl::OkStatus()));
  crcs_.erase(crcs_.begin(), crcs_.begin() + 10);
  EXPECT_EQ(crcs_, ComputeExpectedCrcs(stripe_, MakeIndexRange(0, 10)));
}

INSTANTIATE_TEST_SUITE_P(MemoryAndSize, StoredCrcsTest,
                         ::testing::Combine(::testing::Bool(),
                                            ::testing::Values(size_t{1030}, kTiledBytes)));

}  // namespace
}  // namespace parityd::testing
