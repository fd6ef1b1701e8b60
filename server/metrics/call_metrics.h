#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace parityd {

// One call to CoderService that has ended. Its strings come from the daemon, never from a caller.
struct CallRecord {
  std::string_view method;  // Such as "EncodeBatch".
  std::string_view code;    // The family of its first stripe; empty if that was not valid.
  absl::StatusCode status = absl::StatusCode::kOk;
  uint64_t input_bytes = 0;  // Of shards, in shared memory too.
  uint64_t output_bytes = 0;
  absl::Duration duration;
};

// Call counts by duration.
struct LatencyHistogram {
  static constexpr std::array kBoundsSeconds = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005,
                                                0.01,   0.025,   0.05,   0.1,   0.25,   0.5,
                                                1.0,    2.5,     5.0,    10.0,  30.0,   HUGE_VAL};

  LatencyHistogram& operator+=(const LatencyHistogram& other);

  std::array<uint64_t, kBoundsSeconds.size()> cumulative_counts = {};  // One for each bound.
  double sum_seconds = 0;
};

// Counts calls. Thread-safe.
class CallMetrics {
 public:
  struct Totals {
    std::map<absl::StatusCode, uint64_t> calls;
    uint64_t input_bytes = 0;
    uint64_t output_bytes = 0;
    LatencyHistogram latencies;
  };
  using ByCode = std::map<std::string, Totals, std::less<>>;
  using ByMethod = std::map<std::string, ByCode, std::less<>>;

  // Allocates only for the first call of its method, code and status.
  void Record(const CallRecord& call);

  ByMethod GetTotals() const;

 private:
  mutable std::mutex mutex_;
  ByMethod totals_;
};

}  // namespace parityd
