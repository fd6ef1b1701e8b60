// Which requests get memory, and in what order.
#include "server/memory/budget.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace parityd::testing {
namespace {

using Reservation = MemoryBudget::Reservation;
using enum MemoryUse;

// With no pool, the quota for stream messages is exactly 10 units.
constexpr uint64_t kUnit = 32 * kMiB / 10;

// The quota is full until Drain.
class BudgetQueueTest : public ::testing::Test {
 protected:
  void SetUp() override {
    held_.push_back(budget_.TryReserve({kStreamMessage, 10 * kUnit}).value());
  }

  void Enqueue(char name, uint64_t units, const CallContext& context,
               absl::Time deadline = absl::InfiniteFuture(), MemoryUse use = kStreamMessage) {
    budget_.ReserveAsync({use, units * kUnit}, context, deadline,
                         [this, name](std::optional<Reservation> reservation) {
                           (reservation ? granted_ : rejected_) += name;
                           if (reservation) held_.push_back(*std::move(reservation));
                         });
  }

  const std::string& Drain() {
    while (!held_.empty()) {
      const Reservation released = std::move(held_.front());
      held_.pop_front();
    }
    return granted_;
  }

  MemoryBudget budget_{0, 0, {}};
  std::string granted_;
  std::string rejected_;
  std::deque<Reservation> held_;
};

TEST_F(BudgetQueueTest, ClientsGetEqualSharesRegardlessOfCallCount) {
  for (int i = 0; i < 4; ++i) Enqueue('a', 10, {.client_id = 1});
  for (int i = 0; i < 2; ++i) Enqueue('b', 10, {.client_id = 2});
  EXPECT_EQ(Drain(), "ababaa");
}

TEST_F(BudgetQueueTest, SharesAreCountedInBytes) {
  for (int i = 0; i < 2; ++i) Enqueue('L', 10, {.client_id = 1});
  for (int i = 0; i < 6; ++i) Enqueue('s', 3, {.client_id = 2});
  EXPECT_EQ(Drain(), "LssssLss");
}

TEST_F(BudgetQueueTest, BackgroundGetsASixteenthOfAShare) {
  for (int i = 0; i < 2; ++i) Enqueue('b', 10, {.client_id = 1, .background = true});
  for (int i = 0; i < 18; ++i) Enqueue('f', 10, {.client_id = 1});
  EXPECT_EQ(Drain(), "b" + std::string(16, 'f') + "bff");
}

TEST_F(BudgetQueueTest, NewRequestsDoNotOvertakeWaiters) {
  Enqueue('a', 10, {});
  held_.front().Resize(kUnit);
  EXPECT_FALSE(budget_.TryReserve({kStreamMessage, 1}));
  EXPECT_EQ(Drain(), "a");
}

TEST_F(BudgetQueueTest, WaiterDoesNotDelayOtherQuotas) {
  Enqueue('a', 10, {});
  Enqueue('u', 1, {}, absl::InfiniteFuture(), kUnaryMessage);
  EXPECT_EQ(granted_, "u");
  EXPECT_EQ(Drain(), "ua");
}

TEST_F(BudgetQueueTest, OversizedRequestRunsAlone) {
  Enqueue('a', 99, {});
  EXPECT_EQ(granted_, "");
  EXPECT_EQ(Drain(), "a");
}

TEST_F(BudgetQueueTest, WaitEndsAtDeadlineOrCancellation) {
  const absl::Time now = absl::UnixEpoch();
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  Enqueue('d', 10, {}, now + absl::Seconds(1));
  Enqueue('c', 10, {.cancelled = cancelled});
  Enqueue('w', 10, {});
  budget_.ExpireWaiters(now);
  EXPECT_EQ(budget_.GetStats().waiter_count, 3);
  EXPECT_EQ(rejected_, "");
  *cancelled = true;
  budget_.ExpireWaiters(now + absl::Seconds(1));
  EXPECT_EQ(budget_.GetStats().waiter_count, 1);
  EXPECT_EQ(rejected_, "dc");
  EXPECT_EQ(Drain(), "w");
  EXPECT_EQ(budget_.GetStats().waiter_count, 0);
}

TEST(BudgetTest, BorrowsOnlyBeyondTheGuaranteeAndOnlyFreeMemory) {
  MemoryBudget budget(100 * kMiB, 0, {});
  auto first = budget.TryReserve({kConnection, 32 * kMiB});
  EXPECT_EQ(budget.GetStats().reserved_bytes, 0);
  auto second = budget.TryReserve({kConnection, 16 * kMiB});
  EXPECT_EQ(budget.GetStats().reserved_bytes, 20 * kMiB);
  EXPECT_FALSE(budget.TryReserve({kConnection, 35 * kMiB}));

  const auto region = budget.ReservePinned(70 * kMiB, "a test").value();
  EXPECT_FALSE(budget.TryReserve({kConnection, 9 * kMiB}));
  EXPECT_TRUE(budget.TryReserve({kConnection, 8 * kMiB}));
  first.reset();
  second.reset();
  EXPECT_EQ(budget.GetStats().reserved_bytes, 70 * kMiB);
}

TEST(BudgetTest, DistinguishesTemporaryFromPermanentShortage) {
  MemoryBudget budget(100, 20, {});
  auto held = budget.ReservePinned(50, "a test").value();
  EXPECT_TRUE(absl::IsUnavailable(budget.ReservePinned(31, "a test").status()));
  EXPECT_TRUE(absl::IsResourceExhausted(budget.ReservePinned(81, "a test").status()));
  held.reset();
  EXPECT_TRUE(budget.ReservePinned(80, "a test").ok());
}

TEST(BudgetTest, RetryDelayGrowsWithRejections) {
  MemoryBudget budget(0, 0, {});
  const absl::Time now = absl::UnixEpoch();
  const auto reject = [&](int count) {
    for (int i = 1; i < count; ++i) budget.RecordRejection(now);
    return budget.RecordRejection(now);
  };
  EXPECT_EQ(reject(1), kMinRetryDelay);
  EXPECT_EQ(reject(200), kMinRetryDelay + absl::Milliseconds(800));
  EXPECT_EQ(reject(5000), absl::Seconds(1));
  EXPECT_EQ(budget.RecordRejection(now + absl::Seconds(2)), kMinRetryDelay);
}

TEST(BudgetTest, StagingReservationsNeverOverlapAndAreAllReturned) {
  std::vector<uint8_t> staging(17 * kMiB);  // 1 MiB besides the reserve for small calls.
  MemoryBudget budget(staging.size(), 0, staging);
  std::mt19937_64 random(2);
  std::vector<std::pair<Reservation, size_t>> held(40);
  for (int i = 0; i < 2000; ++i) {
    const auto slot = static_cast<uint8_t>(random() % held.size());
    auto& [reservation, bytes] = held[slot];
    ASSERT_EQ(std::count(reservation.data(), reservation.data() + bytes, slot), bytes);
    bytes = random() % 30000;
    reservation = budget.TryReserve({kStaging, 2 * bytes}).value_or(Reservation());
    if (reservation.data() == nullptr) bytes = 0;
    reservation = reservation.Split(bytes);
    std::fill_n(reservation.data(), bytes, slot);
  }
  held.clear();
  const auto whole = budget.TryReserve({kStaging, kMiB});
  EXPECT_TRUE(whole);
  EXPECT_FALSE(budget.TryReserve({kStaging, 1}));
  EXPECT_TRUE(budget.TryReserve({kStaging, 1, /*is_small_call=*/true}));
}

}  // namespace
}  // namespace parityd::testing
