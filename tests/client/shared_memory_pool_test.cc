// Ordinary buffers on a Unix socket, which the client copies through shared memory.
#include "client/library/shared_memory_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "common/address_range_set.h"
#include "common/crc32c.h"
#include "common/error_reason.h"
#include "tests/client/daemon_process.h"
#include "tests/client/fault_injecting_proxy.h"
#include "tests/client/test_stripe.h"

namespace parityd::testing {
namespace {

absl::Status EncodeAndCompare(Client& client, const TestStripe& stripe,
                              const CallOptions& options = {}) {
  const auto [data, parity] = stripe.EraseParity();
  absl::Status status = client.Encode(stripe.code, data, parity, options);
  EXPECT_TRUE(!status.ok() || stripe.IsIntact());
  return status;
}

class SharedMemoryPoolTest : public ::testing::Test {
 protected:
  static constexpr size_t kShardBytes = 70'001;

  TestStripe MakeStripe(bool is_shared = false) {
    return {*client_, is_shared, {"isal-cauchy8", 3, 3}, kShardBytes};
  }

  const TestDaemon daemon_{GetTestedDevices()};
  FaultInjectingProxy proxy_{daemon_};
  const std::unique_ptr<Client> client_ = proxy_.Connect(32 << 20);
};

TEST_F(SharedMemoryPoolTest, MatchesReferenceForAnyMixOfSharedAndOrdinaryShards) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 12; ++round) {
    const CodeSpec code = round == 0 ? kTiled : ChooseRandomCode(random, 4);
    const size_t bytes =
        round == 0 ? kTiledBytes : (128 << 10) + ChooseRandomShardBytes(random, code, 9000);
    TestStripe stripe(*client_, false, code, bytes, round);
    const auto buffer = client_->AllocateShared(code.shard_count() * bytes).value();
    for (const uint32_t i :
         SampleIndexes(random, code.shard_count(), random() % code.shard_count())) {
      stripe.shards[i] = buffer->bytes().subspan(i * bytes, bytes);
      std::ranges::copy(stripe.expected[i], stripe.shards[i].begin());
    }
    std::vector<uint32_t> crcs;
    ASSERT_EQ(EncodeAndCompare(*client_, stripe, {.crcs = &crcs}), absl::OkStatus()) << round;
    for (size_t i = 0; i < code.shard_count(); ++i)
      EXPECT_EQ(crcs.at(i), Crc32c(stripe.expected[i]));
    const Indexes lost = SampleIndexes(random, code.m, 1 + random() % code.m);
    Indexes wanted;
    for (const uint32_t row : lost) wanted.push_back(code.k + row);
    ASSERT_EQ(client_->Reconstruct(stripe.code,
                                   stripe.GetInputs(GetComplement(code.shard_count(), wanted)),
                                   stripe.EraseShards(wanted)),
              absl::OkStatus());
    ASSERT_TRUE(stripe.IsIntact()) << round;
  }
  EXPECT_LT(proxy_.request_bytes, 64 << 10);
}

TEST_F(SharedMemoryPoolTest, CopiesOnlyOrdinaryShardsAndSkipsTheDaemonsPasses) {
  const TestStripe shared = MakeStripe(true);
  TestStripe mixed = MakeStripe();
  mixed.shards[1] = shared.shards[1];
  mixed.shards[5] = shared.shards[5];
  v1::EncodeRequest request;
  proxy_.on_request = [&](const auto& message) { request.CopyFrom(message); };
  ASSERT_EQ(EncodeAndCompare(*client_, mixed), absl::OkStatus());
  EXPECT_THAT(request.shared_memory().region_numbers(), ::testing::ElementsAre(2, 0, 2, 2, 2, 1));
  EXPECT_TRUE(request.shared_memory().caller_verifies_outputs());
  EXPECT_TRUE(std::ranges::all_of(request.shards(), &v1::Shard::has_crc32c));
}

TEST(SharedMemoryPoolRecoveryTest, ReleasesItsMemoryForASharedBuffer) {
  const TestDaemon daemon({.devices = "cpu"}, {.resources = {.memory_bytes = 512 << 20}});
  FaultInjectingProxy proxy(daemon);
  const auto client = proxy.Connect(32 << 20);
  const MemoryBudget::Stats memory = daemon->GetStats().memory;
  EXPECT_EQ(client->AllocateShared(memory.total_bytes - memory.reserved_bytes + (8 << 20)).status(),
            absl::OkStatus());
}

TEST_F(SharedMemoryPoolTest, BatchSharesOneBlock) {
  std::deque<TestStripe> stripes;
  std::vector<EncodeStripe> batch(40);
  for (size_t i = 0; i < batch.size(); ++i) {
    batch[i] =
        stripes.emplace_back(*client_, i % 7 == 0, CodeSpec{"isal-cauchy8", 3, 3}, 2000 + i, i)
            .EraseParity();
  }
  EXPECT_THAT(client_->EncodeBatch(stripes[0].code, batch), ::testing::Each(absl::OkStatus()));
  EXPECT_TRUE(std::ranges::all_of(stripes, &TestStripe::IsIntact));
  EXPECT_LT(proxy_.request_bytes, 16 << 10);
}

TEST_F(SharedMemoryPoolTest, DetectsWrongBytesInThePool) {
  const TestStripe stripe = MakeStripe();
  // The daemon writes two outputs at each other's offsets, and then reads two inputs that way.
  for (const int position : {3, 0}) {
    proxy_.calls = 0;
    proxy_.on_request = [position](auto& request) {
      dynamic_cast<v1::EncodeRequest&>(request)
          .mutable_shared_memory()
          ->mutable_offsets()
          ->SwapElements(position, position + 1);
    };
    EXPECT_EQ(GetReason(EncodeAndCompare(*client_, stripe)), kCrcMismatchReason);
    EXPECT_EQ(proxy_.calls, 4);
  }
}

TEST_F(SharedMemoryPoolTest, NeverReusesRegionThatTheDaemonMayStillWrite) {
  const TestStripe stripe = MakeStripe();
  std::string token;
  proxy_.on_request = [&](auto& request) {
    const v1::SharedMemory& memory = dynamic_cast<v1::EncodeRequest&>(request).shared_memory();
    if (!memory.regions().empty()) token = memory.regions(0);
  };
  for (const grpc::StatusCode code : {grpc::CANCELLED, grpc::ABORTED, grpc::NOT_FOUND}) {
    std::stop_source stop;
    std::atomic<bool> has_returned = false;
    proxy_.on_response = [&](auto&, auto&) {
      if (proxy_.calls > 1) return grpc::Status::OK;
      if (code == grpc::CANCELLED && stop.request_stop()) has_returned.wait(false);
      return grpc::Status(code, "");
    };
    EXPECT_EQ(EncodeAndCompare(*client_, stripe, {.stop = stop.get_token()}).code(),
              code == grpc::CANCELLED ? absl::StatusCode::kCancelled : absl::StatusCode::kOk);
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the proxy changes `token`.
    const std::string abandoned_token = token;
    has_returned = true;
    has_returned.notify_all();
    proxy_.WaitForPool(*client_);
    EXPECT_NE(token, abandoned_token);
  }
}

TEST_F(SharedMemoryPoolTest, ProgressiveEncodeSendsManyShardsInEachMessage) {
  std::mt19937_64 random(2);
  const CodeSpec code{"isal-cauchy8", 200, 2};
  constexpr size_t kProgressiveShardBytes = 100'001;
  std::vector<uint32_t> crcs;
  for (const bool is_shared : {false, true}) {
    const TestStripe stripe(*client_, is_shared, code, kProgressiveShardBytes);
    for (const size_t max_shards_per_add : {1, 90}) {
      proxy_.calls = 0;
      const auto encoder =
          client_->StartProgressiveEncode(stripe.code, kProgressiveShardBytes, {.crcs = &crcs})
              .value();
      for (Indexes order = SampleIndexes(random, code.k, code.k); !order.empty();) {
        const size_t count = std::min(order.size(), 1 + random() % max_shards_per_add);
        ASSERT_EQ(encoder->AddShards(stripe.GetInputs({order.end() - count, order.end()})),
                  absl::OkStatus());
        order.resize(order.size() - count);
      }
      ASSERT_EQ(encoder->Finish(stripe.EraseParity().parity), absl::OkStatus());
      EXPECT_TRUE(stripe.IsIntact());
      for (size_t i = 0; i < code.shard_count(); ++i)
        EXPECT_EQ(crcs.at(i), Crc32c(stripe.expected[i]));
      EXPECT_LT(proxy_.calls, 50);
    }
  }
  EXPECT_LT(proxy_.request_bytes, kProgressiveShardBytes);
}

TEST_F(SharedMemoryPoolTest, BlocksAreDisjointBoundedAndFreedWhenIdle) {
  const auto allocate = [&](size_t bytes, const std::stop_token&) {
    return internal::MappedRegion::Allocate(
        *GetUnixSocketPath(daemon_.address()) + kRegionSocketSuffix, bytes, absl::Minutes(2));
  };
  constexpr size_t kMaxBytes = 2 << 20;
  internal::SharedMemoryPool pool(kMaxBytes, allocate, absl::Milliseconds(20));
  EXPECT_EQ(pool.AcquireBlock(kMaxBytes + 1), nullptr);
  std::array<internal::PoolBlock, 16> blocks;
  ASSERT_TRUE(WaitUntil([&] { return (blocks[0] = pool.AcquireBlock(200'000)) != nullptr; }));
  std::mt19937_64 random(3);
  int failure_count = 0;
  for (int i = 0; i < 500; ++i) {
    auto& block = blocks[1 + random() % (blocks.size() - 1)] = nullptr;
    block = pool.AcquireBlock((128 << 10) + random() % 200'000);
    failure_count += block ? 0 : 1;
    AddressRangeSet ranges;
    for (const internal::PoolBlock& other : blocks) {
      if (!other) continue;
      ASSERT_TRUE(blocks[0]->region->Contains(other->bytes));
      ranges.AddOutput(other->bytes);
    }
    ASSERT_EQ(ranges.CheckNoOutputOverlap(), absl::OkStatus());
  }
  EXPECT_THAT(failure_count, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(400)));
  blocks = {};
  EXPECT_TRUE(WaitUntil([&] { return !pool.HasRegions(); }));
}

TEST(SharedMemoryPoolRecoveryTest, IsRebuiltAfterDaemonRestart) {
  DaemonProcess daemon;
  const auto client = daemon.Connect(4 << 20);
  const TestStripe stripe(*client, false, {"isal-cauchy8", 2, 1}, 100'000);
  for (int start_count = 1; start_count <= 2; ++start_count) {
    daemon.Stop(SIGKILL);
    daemon.Start();
    ASSERT_TRUE(WaitUntil([&] {
      EXPECT_EQ(EncodeAndCompare(*client, stripe), absl::OkStatus());
      return client->GetStats().value().shared_regions() == 1;
    }));
  }
}

TEST(SharedMemoryPoolRecoveryTest, UsesMessagesWhenTheBudgetIsFull) {
  const TestDaemon daemon({.devices = "cpu"},
                          {.resources = {.memory_bytes = ServerResources::kMinMemoryBytes}});
  const auto client = daemon.Connect();
  std::vector<std::unique_ptr<SharedBuffer>> buffers;
  for (auto buffer = client->AllocateShared(8 << 20); buffer.ok();
       buffer = client->AllocateShared(8 << 20)) {
    buffers.push_back(*std::move(buffer));
  }
  const TestStripe stripe(*client, false, {"isal-cauchy8", 2, 1}, 100'000);
  for (int i = 0; i < 20; ++i) ASSERT_EQ(EncodeAndCompare(*client, stripe), absl::OkStatus());
  EXPECT_EQ(client->GetStats().value().shared_regions(), buffers.size());
}

}  // namespace
}  // namespace parityd::testing
