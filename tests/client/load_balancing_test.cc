// One client of several daemons that stop and restart.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "absl/strings/str_join.h"
#include "tests/client/daemon_process.h"
#include "tests/client/test_stripe.h"

// gRPC 1.51 leaks a few bytes in c-ares at each lookup.
extern "C" const char* __lsan_default_suppressions() { return "leak:libcares"; }

namespace parityd::testing {
namespace {

using ::testing::HasSubstr;

// The parameter is the daemons' host. gRPC balances over a list of addresses as it does over those
// of one name, but a list of names takes another path.
class LoadBalancingTest : public ::testing::TestWithParam<const char*> {
 protected:
  std::string GetAddressList() const {
    return absl::StrJoin(daemons_, ", ", [](std::string* list, const DaemonProcess& daemon) {
      *list += daemon.tcp_address(GetParam());
    });
  }

  static void EncodeAndCheck(Client& client, const TestStripe& stripe) {
    const auto [data, parity] = stripe.EraseParity();
    ASSERT_EQ(client.Encode(stripe.code, data, parity), absl::OkStatus());
    ASSERT_TRUE(stripe.IsIntact());
  }

  void EncodeOnEveryDaemon(Client& client) {
    const TestStripe stripe(client, false, kTiled, 64);
    for (const DaemonProcess& daemon : daemons_) {
      ASSERT_TRUE(WaitUntil([&] {
        EncodeAndCheck(client, stripe);
        return daemon.GetJobCount() > 0;
      }));
    }
  }

  std::array<DaemonProcess, 3> daemons_;
};

TEST_P(LoadBalancingTest, NoJobFailsDuringRollingRestartOrCrash) {
  const auto client = Client::Connect({.address = GetAddressList(), .connections = 3}).value();
  std::array<std::atomic<int>, 3> finished{};
  const auto start_worker = [&](size_t kind, size_t bytes, auto job) {
    return std::jthread([&, kind, bytes, job](const std::stop_token& stop) {
      const TestStripe a(*client, false, kTiled, bytes, kind);
      const TestStripe b(*client, false, kTiled, 640, kind + 10);
      for (; !stop.stop_requested(); ++finished[kind]) {
        EXPECT_EQ(job(a, b), absl::OkStatus());
        EXPECT_TRUE(a.IsIntact() && b.IsIntact());
      }
    });
  };
  const auto reconstruct = [&](const TestStripe& a, const TestStripe&) {
    return client->Reconstruct(a.code, a.GetInputs({1, 3, 5, 6, 9}), a.EraseShards({0, 2, 7}));
  };
  const auto encode_batch = [&](const TestStripe& a, const TestStripe& b) {
    const auto statuses = client->EncodeBatch(a.code, {{a.EraseParity(), b.EraseParity()}});
    return statuses[0].ok() ? statuses[1] : statuses[0];
  };
  const std::array load = {start_worker(0, 4096, reconstruct), start_worker(1, 4096, encode_batch),
                           start_worker(2, kTiledBytes, reconstruct)};
  const auto wait_for_progress = [&] {
    for (const std::atomic<int>& count : finished) {
      ASSERT_TRUE(WaitUntil([&count, target_count = count + 3] { return count >= target_count; }));
    }
  };

  for (DaemonProcess& daemon : daemons_) {
    wait_for_progress();
    daemon.Stop(SIGTERM);
    wait_for_progress();
    daemon.Start();
    ASSERT_TRUE(WaitUntil([&] { return daemon.GetJobCount() > 10; }));
  }
  daemons_[1].Stop(SIGKILL);
  wait_for_progress();
  daemons_[0].Stop(SIGKILL);
  wait_for_progress();
  RecordProperty("jobs", finished[0] + finished[1] + finished[2]);
}

TEST_P(LoadBalancingTest, RetriesOnlyUnfinishedTiles) {
  const auto client = Client::Connect({.address = GetAddressList(), .connections = 1}).value();
  EncodeOnEveryDaemon(*client);
  const TestStripe stripe(*client, false, {"isal-cauchy8", 2, 1}, size_t{12} << 20);
  const auto count_survivor_jobs = [&] {
    return daemons_[1].GetJobCount() + daemons_[2].GetJobCount();
  };
  const uint64_t initial_job_count = count_survivor_jobs() + daemons_[0].GetJobCount();
  EncodeAndCheck(*client, stripe);
  const uint64_t tiles = count_survivor_jobs() + daemons_[0].GetJobCount() - initial_job_count;

  const uint64_t before = count_survivor_jobs();
  daemons_[0].SendSignal(SIGSTOP);
  auto job = std::async(std::launch::async, [&] { EncodeAndCheck(*client, stripe); });
  EXPECT_TRUE(WaitUntil([&] { return count_survivor_jobs() >= before + tiles / 2; }));
  daemons_[0].Stop(SIGKILL);
  job.get();
  EXPECT_EQ(count_survivor_jobs() - before, tiles);
}

TEST_P(LoadBalancingTest, UnreadyDaemonReceivesOnlyControlPlaneCalls) {
  daemons_[0].Stop(SIGKILL);
  daemons_[0].Start({"--drain-delay=300s"});
  daemons_[0].SendSignal(SIGTERM);
  const auto draining_client = Client::Connect(
      {.address = daemons_[0].tcp_address(GetParam()) + "," + daemons_[0].tcp_address(GetParam())});
  ASSERT_TRUE(WaitUntil([&] { return !draining_client.value()->GetHealth().value().serving(); }));

  const auto client = Client::Connect({.address = GetAddressList()}).value();
  const TestStripe stripe(*client, false, kTiled, 64);
  for (int i = 0; i < 30; ++i) EncodeAndCheck(*client, stripe);
  EXPECT_EQ(daemons_[0].GetJobCount(), 0);
}

TEST_P(LoadBalancingTest, ConnectsIfAnyDaemonIsReachable) {
  daemons_[0].SendSignal(SIGSTOP);
  daemons_[1].Stop(SIGKILL);
  const auto client = Client::Connect({.address = GetAddressList()}).value();
  EncodeAndCheck(*client, {*client, false, kTiled, kTiledBytes});

  daemons_[0].Stop(SIGKILL);
  daemons_[2].Stop(SIGKILL);
  const absl::Status status = Client::Connect({.address = GetAddressList()}).status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(status.ToString(),
              ::testing::AllOf(HasSubstr(GetAddressList()), HasSubstr("refused")));
}

INSTANTIATE_TEST_SUITE_P(Hosts, LoadBalancingTest, ::testing::Values("127.0.0.1", "localhost"));

TEST(DaemonRestartTest, FailsSharedBuffersAndProgressiveEncodes) {
  DaemonProcess daemon;
  const auto client = daemon.Connect();
  const TestStripe shared(*client, true, kTiled, 640);
  const TestStripe unshared(*client, false, kTiled, 640);
  const auto encoder = client->StartProgressiveEncode(unshared.code, 640).value();
  ASSERT_EQ(encoder->Add(0, unshared.shards[0]), absl::OkStatus());
  daemon.Stop(SIGKILL);
  daemon.Start();

  EXPECT_THAT(encoder->Finish(unshared.EraseParity().parity).ToString(),
              HasSubstr("UNAVAILABLE: the progressive encode is lost"));
  EXPECT_TRUE(absl::IsNotFound(client->Verify(shared.code, shared.GetAllInputs()).status()));
  const auto [data, parity] = unshared.EraseParity();
  EXPECT_EQ(client->Encode(unshared.code, data, parity), absl::OkStatus());
  EXPECT_TRUE(unshared.IsIntact());
}

}  // namespace
}  // namespace parityd::testing
