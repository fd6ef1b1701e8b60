// A daemon that is full, and clients that stall or cancel.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <latch>

#include "common/rpc/protocol.h"
#include "tests/client/stock_stream.h"
#include "tests/support/health_probe.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

using ::testing::HasSubstr;

// A unary call whose messages the test sends and receives explicitly.
class ManualCall {
 public:
  explicit ManualCall(const std::shared_ptr<grpc::Channel>& channel,
                      const std::string& method = "Encode",
                      absl::Duration timeout = absl::InfiniteDuration()) {
    context_.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
    call_ = grpc::GenericStub(channel).PrepareCall(&context_, "/parityd.v1.CoderService/" + method,
                                                   &queue_);
    call_->StartCall(this);
    WaitForTag();
  }
  ~ManualCall() { context_.TryCancel(); }

  void Send(const google::protobuf::Message& message) {
    const grpc::Slice bytes(message.SerializeAsString());
    call_->WriteLast(grpc::ByteBuffer(&bytes, 1), {}, this);
    WaitForTag();
  }

  grpc::StatusCode Finish() {
    grpc::ByteBuffer reply;
    do call_->Read(&reply, this);
    while (WaitForTag());
    grpc::Status status;
    call_->Finish(&status, this);
    WaitForTag();
    return status.error_code();
  }

 private:
  bool WaitForTag() {
    void* tag = nullptr;
    bool ok = false;
    return queue_.Next(&tag, &ok) && ok;
  }

  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
};

class OverloadTest : public ::testing::Test {
 protected:
  void Start(ServerResources::Options options) {
    options.memory_bytes = ServerResources::kMinMemoryBytes;
    daemon_.emplace(DeviceSetOptions{.devices = "cpu"},
                    Daemon::Options{.resources = std::move(options)});
    channel_ = OpenStockChannel(daemon_->address());
  }

  // Once, without the library's retries. The reply is 30 times the size.
  grpc::Status Encode(size_t bytes, grpc::ClientContext& context) const {
    const v1::EncodeRequest request = MakeReplicationTile(bytes, 1).tile();
    v1::EncodeResponse reply;
    grpc::Status status = v1::CoderService::Stub(channel_).Encode(&context, request, &reply);
    // A deadline can pass between a whole reply and the status that follows it.
    const bool is_late =
        reply.shards_size() > 0 &&
        (status.error_code() == grpc::DEADLINE_EXCEEDED || status.error_code() == grpc::CANCELLED);
    EXPECT_EQ(reply.shards_size(), status.ok() || is_late ? 30 : 0) << status.error_message();
    for (const v1::Shard& shard : reply.shards()) {
      EXPECT_TRUE(shard.data() == request.shards(0).data());
    }
    return status;
  }
  grpc::Status Encode(size_t bytes) const {
    grpc::ClientContext context;
    return Encode(bytes, context);
  }

  // Replies that nobody reads, which leave under 31 MiB of the staging for large calls.
  void FillStaging(absl::Duration timeout = absl::InfiniteDuration()) {
    const auto channel = OpenStockChannel(daemon_->address());
    for (int i = 0; i < 2; ++i) {
      stalled_calls_.emplace_back(channel, "Encode", timeout)
          .Send(MakeReplicationTile(2 * kMiB, 1).tile());
    }
    ASSERT_TRUE(WaitUntil([&] { return GetStats().jobs.succeeded == 2; }));
  }

  ServerStats GetStats() const { return (*daemon_)->GetStats(); }
  bool IsMemoryReleased() const { return GetStats().memory.call_bytes == 0; }

  std::optional<TestDaemon> daemon_;
  std::shared_ptr<grpc::Channel> channel_;
  std::deque<ManualCall> stalled_calls_;
};

TEST_F(OverloadTest, IdleStreamsDoNotBlockUnaryCalls) {
  Start({.stall_timeout = absl::InfiniteDuration(), .admission_timeout = absl::ZeroDuration()});
  for (int i = 0; i < 100; ++i) stalled_calls_.emplace_back(channel_, "EncodeStream");
  ASSERT_TRUE(WaitUntil([&] { return GetStats().memory.waiter_count > 0; }));
  EXPECT_EQ(Encode(4096).error_message(), "");
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Encode(2 * kMiB).error_message(), "");
}

TEST_F(OverloadTest, FullStagingDoesNotBlockSmallCalls) {
  Start({.stall_timeout = absl::InfiniteDuration(), .admission_timeout = absl::ZeroDuration()});
  FillStaging();
  // Streams wait without a timeout.
  for (int i = 0; i < 4; ++i) {
    stalled_calls_.emplace_back(channel_, "EncodeStream").Send(MakeReplicationTile(kMiB / 2, 1));
  }
  ASSERT_TRUE(WaitUntil([&] { return GetStats().memory.waiter_count > 0; }));

  grpc::ClientContext context;
  const grpc::Status large = Encode(kMiB / 8, context);
  EXPECT_EQ(large.error_code(), grpc::UNAVAILABLE);
  EXPECT_THAT(large.error_message(), HasSubstr("staging"));
  EXPECT_TRUE(context.GetServerTrailingMetadata().contains(kRetryAfterMetadataKey));
  EXPECT_EQ(Encode(4096).error_message(), "");
}

TEST_F(OverloadTest, LargeBatchIsAdmittedWholeWithoutARetryDelay) {
  Start({});
  v1::EncodeBatchRequest request;
  for (int i = 0; i < 4096; ++i) *request.add_stripes() = MakeReplicationTile(2, 1).tile();
  grpc::ClientContext context;
  v1::EncodeBatchResponse reply;
  ASSERT_TRUE(v1::CoderService::Stub(channel_).EncodeBatch(&context, request, &reply).ok());
  EXPECT_EQ(std::ranges::count(reply.statuses(), 0, &v1::StripeStatus::code), 4096);
  EXPECT_FALSE(context.GetServerTrailingMetadata().contains(kRetryAfterMetadataKey));
}

TEST_F(OverloadTest, UnreadReplyIsCancelledForAWaitingCall) {
  Start({.stall_timeout = absl::Milliseconds(300), .admission_timeout = absl::InfiniteDuration()});
  FillStaging(absl::Hours(1));
  EXPECT_EQ(Encode(2 * kMiB).error_message(), "");
  EXPECT_THAT((std::array{stalled_calls_[0].Finish(), stalled_calls_[1].Finish()}),
              ::testing::Contains(grpc::CANCELLED));
}

TEST_F(OverloadTest, SilentCallIsCancelledUnlessItHasADeadline) {
  Start({.stall_timeout = absl::Milliseconds(10)});
  ManualCall with_deadline(channel_, "Encode", absl::Hours(1));
  for (const char* method : {"Encode", "EncodeStream", "EncodeProgressive"}) {
    EXPECT_EQ(ManualCall(channel_, method).Finish(), grpc::CANCELLED) << method;
  }
  with_deadline.Send(MakeReplicationTile(64, 1).tile());
  EXPECT_EQ(with_deadline.Finish(), grpc::OK);
  EXPECT_TRUE(WaitUntil([&] { return IsMemoryReleased(); }));
}

TEST_F(OverloadTest, IdleStreamsReleaseTheirReadMemory) {
  Start({.stall_timeout = absl::InfiniteDuration(), .admission_timeout = absl::InfiniteDuration()});
  const v1::EncodeStreamRequest tile = MakeReplicationTile(64, 1);
  ManualCall first(channel_, "EncodeStream");
  first.Send(tile);
  ASSERT_EQ(first.Finish(), grpc::OK);
  for (int i = 0; i < 100; ++i) stalled_calls_.emplace_back(channel_, "EncodeStream");
  EXPECT_EQ(Encode(kMiB).error_message(), "");
  for (ManualCall& stream : stalled_calls_) {
    stream.Send(tile);
    EXPECT_EQ(stream.Finish(), grpc::OK);
  }
}

// The larger calls expire while they wait for memory.
TEST_F(OverloadTest, TenThousandShortDeadlinesLeakNoMemory) {
  Start({.stall_timeout = absl::InfiniteDuration(), .admission_timeout = absl::InfiniteDuration()});
  FillStaging();
  stalled_calls_.emplace_back(channel_).Send(MakeReplicationTile(kMiB, 1).tile());
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 1250; ++i) {
        grpc::ClientContext context;
        context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Microseconds(i % 51 * 100)));
        Encode(i % 4 == 0 ? 40 << 10 : 256, context);
        if (i % 10 == 0) {
          EXPECT_EQ(Encode(256).error_message(), "");
        }
      }
    });
  }
  threads.clear();
  stalled_calls_.clear();
  EXPECT_TRUE(WaitUntil([&] { return IsMemoryReleased(); }));
  EXPECT_EQ(Encode(2 * kMiB).error_message(), "");
}

TEST(HealthTest, EveryServiceNameReflectsTheDevices) {
  DeviceSet device_set = DeviceSet::Open({}, {.devices = "cpu"}).value();
  device_set.requires_gpu = true;
  const TestDaemon daemon(TestDaemon::OpenDevicesTag(), std::move(device_set), {});
  for (const char* name : {"", "readiness", "liveness", "parityd.v1.CoderService"}) {
    EXPECT_FALSE(ProbeHealth(OpenStockChannel(daemon.address()), name).value()) << name;
  }
}

TEST(StoppingTest, HungCallDoesNotBlockShutdown) {
  static std::latch is_hung(1);
  static std::latch released(1);
  constexpr size_t kBytes = 777;
  const auto hang = [](Device& device, std::span<Tile> batch, std::span<TileVerification> checks,
                       OutputWriteGuard& guard) {
    if (batch[0].bytes == kBytes) {
      is_hung.count_down();
      released.wait();
    }
    return RunVerifiedBatch(device, batch, checks, guard);
  };
  const auto resources_alive = std::make_shared<int>();
  std::optional<TestDaemon> daemon;
  daemon.emplace(
      DeviceSetOptions{.devices = "cpu"},
      Daemon::Options{.resources = {.memory_bytes = ServerResources::kMinMemoryBytes,
                                    .scheduler = {.now = [resources_alive] { return absl::Now(); },
                                                  .run = hang}},
                      .drain_timeout = absl::ZeroDuration()});
  ManualCall call(OpenStockChannel(daemon->address()));
  call.Send(MakeReplicationTile(kBytes, 1).tile());
  is_hung.wait();

  daemon.reset();
  EXPECT_NE(call.Finish(), grpc::OK);
  EXPECT_GT(resources_alive.use_count(), 1) << "what the call can reach must still be there";
  released.count_down();
  EXPECT_TRUE(WaitUntil([&] { return resources_alive.use_count() == 1; }));
}

}  // namespace
}  // namespace parityd::testing
