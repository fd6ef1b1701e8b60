#include "server/memory/workspaces.h"

#include <gtest/gtest.h>

#include "absl/time/clock.h"

namespace parityd::testing {
namespace {

TEST(WorkspacePoolTest, ReusesIdleWorkspacesAndThenFreesThem) {
  MemoryBudget budget(3 * kMiB, 0, {});
  WorkspacePool workspaces(budget, {});
  workspaces.Acquire(kMiB).value().get()[0] = 7;
  auto reused = workspaces.Acquire(kMiB).value();
  EXPECT_EQ(*reused, 7);
  EXPECT_NE(workspaces.Acquire(kMiB).value(), reused);
  EXPECT_EQ(budget.GetStats().reserved_bytes, 2 * kMiB);

  // An idle workspace is freed for another size, and one in use is not.
  EXPECT_TRUE(workspaces.Acquire(2 * kMiB).ok());
  EXPECT_TRUE(absl::IsUnavailable(workspaces.Acquire(3 * kMiB).status()));
  reused.reset();
  workspaces.FreeIdle(absl::Now() + absl::Seconds(1));
  EXPECT_EQ(budget.GetStats().reserved_bytes, 0);
}

}  // namespace
}  // namespace parityd::testing
