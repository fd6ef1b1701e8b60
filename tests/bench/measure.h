// Clock, thread and error helpers for the benchmarks.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/arithmetic.h"

namespace parityd::testing {

inline constexpr size_t kKiB = 1024;

// Prints `message` and exits with status 1. Runs no destructors, so it is safe on any thread.
[[noreturn]] inline void Fail(const std::string& message) {
  std::fflush(stdout);
  absl::FPrintF(stderr, "%s: %s\n", program_invocation_short_name, message);
  std::_Exit(1);
}

inline double ReadClock(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

inline double GetMedian(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// Runs body(0) .. body(count - 1) concurrently, and joins them.
template <typename Body>
void RunOnThreads(size_t count, const Body& body) {
  std::vector<std::jthread> threads(count);
  for (size_t i = 0; i < count; ++i) threads[i] = std::jthread(body, i);
}

}  // namespace parityd::testing
