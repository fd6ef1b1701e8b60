#include "server/calls/planner_pool.h"

#include <gtest/gtest.h>

#include <future>

#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

class PlannerPoolTest : public ::testing::Test {
 protected:
  void TearDown() override { is_released_ = true; }

  // Occupies every thread that `context` may use, until the test ends or releases them.
  void BlockThreads(const CallContext& context, bool is_slow) {
    for (int i = 0; i < 8; ++i) planners_.Submit(context, 0, is_slow, [this](auto) { Block(); });
    ASSERT_TRUE(WaitUntil([&] { return blocked_count_ == 4; }));
  }
  void Block() {
    ++blocked_count_;
    EXPECT_TRUE(WaitUntil([&] { return is_released_.load(); }));
  }

  std::future<absl::Status> GetPlan(const CallContext& context) {
    std::promise<absl::Status> promise;
    std::future<absl::Status> status = promise.get_future();
    planners_.GetPlan(request_, context, [promise = std::move(promise)](const auto& plan) mutable {
      promise.set_value(plan.status());
    });
    return status;
  }

  const PlanRequest request_{.code = {"leopard16", 101, 20},
                             .input_indexes = MakeIndexRange(0, 101),
                             .output_indexes = MakeIndexRange(101, 20)};
  std::atomic<int> blocked_count_ = 0;
  std::atomic<bool> is_released_ = false;
  PlanCache cache_{kMiB, {}};
  MemoryBudget budget_{0, 0, {}};
  PlannerPool planners_{cache_, budget_};
};

TEST_F(PlannerPoolTest, SlowPlansDelayNeitherFastPlansNorOtherClients) {
  BlockThreads({.client_id = 1}, /*is_slow=*/true);
  EXPECT_EQ(GetPlan({.client_id = 1}).get(), absl::OkStatus());
  planners_.Submit({.client_id = 2}, 0, true, [this](auto) { Block(); });
  EXPECT_TRUE(WaitUntil([&] { return blocked_count_ == 5; }));
}

TEST_F(PlannerPoolTest, ConcurrentMissesArePlannedOnce) {
  BlockThreads({}, /*is_slow=*/false);
  std::array results = {GetPlan({}), GetPlan({}), GetPlan({})};
  is_released_ = true;
  for (auto& result : results) EXPECT_EQ(result.get(), absl::OkStatus());
  EXPECT_EQ(cache_.stats().misses, 1);
  EXPECT_EQ(cache_.stats().hits, 0);
}

TEST_F(PlannerPoolTest, CancellingOneWaiterDoesNotFailTheOthers) {
  BlockThreads({}, /*is_slow=*/false);
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  auto first = GetPlan({.cancelled = cancelled});
  auto second = GetPlan({});
  *cancelled = true;
  is_released_ = true;
  EXPECT_TRUE(absl::IsCancelled(first.get()));
  EXPECT_EQ(second.get(), absl::OkStatus());
}

}  // namespace
}  // namespace parityd::testing
