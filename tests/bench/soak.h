#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/bench/checked_calls.h"

namespace parityd::testing {

// Counters shared by the processes of a soak test.
struct SoakCounters {
  // A ReadClock time. A call that started earlier may fail because the daemon was restarting.
  std::atomic<double> stable_since = 0;
  std::atomic<uint64_t> correct = 0;
  std::atomic<uint64_t> correct_in_shared_memory = 0;
  std::atomic<uint64_t> aborted = 0;  // Cancelled, or past a short deadline.
  std::atomic<uint64_t> lost_to_restarts = 0;
};

struct SoakClient {
  std::string address;  // On a Unix socket, half of the threads use shared memory.
  size_t threads = 0;
  double operations_per_second = 0;  // Total for all threads; 0 is unlimited.
};

// Makes random calls until the process is killed. Exits on a wrong reply or an unexpected error.
void RunSoakClient(const SoakClient& options, const std::vector<KnownStripe>& stripes,
                   SoakCounters& counters);

}  // namespace parityd::testing
