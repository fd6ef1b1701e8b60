#include "common/rpc/grpc_workarounds.h"

#include <gtest/gtest.h>

#include <cerrno>
#include <cstdlib>
#include <future>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace parityd::testing {
namespace {

bool ContentionSetsErrnoToEnoent() {
  absl::Mutex mutex;
  const auto acquire_mutex = [&] {
    errno = 0;
    const absl::MutexLock lock(&mutex);
    return errno == ENOENT;
  };
  mutex.Lock();
  auto first = std::async(std::launch::async, acquire_mutex);
  auto second = std::async(std::launch::async, acquire_mutex);
  absl::SleepFor(absl::Milliseconds(100));
  mutex.Unlock();
  return first.get() || second.get();
}

// Only the first contention in a process shows the fault, and death tests run before all others.
TEST(PrepareGrpcDeathTest, MutexContentionPreservesErrno) {
  EXPECT_EXIT((PrepareGrpc(), std::_Exit(ContentionSetsErrnoToEnoent())),
              ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace parityd::testing
