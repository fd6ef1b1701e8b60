#include "server/scheduling/fair_queue.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <latch>
#include <string>

#include "server/scheduling/fair_thread_pool.h"

namespace parityd::testing {
namespace {

TEST(FairQueueTest, ConditionalRemovalFollowsServiceOrder) {
  FairQueue<int> queue;
  for (const int item : {10, 11, 12, 13, 20, 21, 22}) queue.Push({item / 10, false}, item);
  const auto is_odd = [](int item) { return item % 2 == 1; };
  const auto get_cost = [](int item) { return item; };
  EXPECT_EQ(queue.PopFirstIf(is_odd, get_cost), 11);
  EXPECT_THAT(queue.ExtractIf(is_odd), ::testing::ElementsAre(21, 13));
  EXPECT_EQ(queue.PopFirstIf(is_odd, get_cost), std::nullopt);
  for (const int expected : {20, 22, 10, 12}) EXPECT_EQ(queue.Pop(1), expected);
  EXPECT_TRUE(queue.empty());
}

TEST(FairThreadPoolTest, ForegroundTasksOvertakeBackgroundBacklog) {
  std::latch all_submitted(1);
  std::string order;
  {
    FairThreadPool pool(1);
    pool.Submit({}, [&] { all_submitted.wait(); });
    for (int i = 0; i < 3; ++i) {
      pool.Submit({.client_id = 1, .background = true}, [&] { order += 'b'; });
    }
    for (int i = 0; i < 3; ++i) pool.Submit({.client_id = 1}, [&] { order += 'F'; });
    all_submitted.count_down();
  }
  EXPECT_EQ(order, "bFFFbb");
}

TEST(FairThreadPoolTest, OneFlowCannotOccupyEveryThread) {
  std::latch unblocked(1);
  std::atomic<int> started_count = 0;
  std::promise<int> observed_count;
  {
    FairThreadPool pool(2, 1);
    for (int i = 0; i < 3; ++i) {
      pool.Submit({.client_id = 1}, [&] {
        ++started_count;
        unblocked.wait();
      });
    }
    pool.Submit({.client_id = 2, .background = true}, [] {});
    pool.Submit({.client_id = 2, .background = true},
                [&] { observed_count.set_value(started_count); });
    EXPECT_LE(observed_count.get_future().get(), 1);
    unblocked.count_down();
  }
  EXPECT_EQ(started_count, 3);
}

}  // namespace
}  // namespace parityd::testing
