// Rates computed from two samples of a daemon's counters.
#pragma once

#include <optional>
#include <vector>

#include "parityd/v1/parityd.pb.h"

namespace parityd::cli {

// Rates are per second. A mean or percentile with no samples is NaN.
struct Activity {
  struct Device {
    double busy_share = 0;
    double input_bytes = 0;
    double output_bytes = 0;
    double batches = 0;
    double tiles_per_batch = 0;
    double bytes_per_batch = 0;
  };

  // nullopt if the samples come from different daemon processes.
  static std::optional<Activity> Compute(const v1::GetStatsResponse& before,
                                         const v1::GetStatsResponse& after);

  double seconds = 0;
  double cores = 0;
  double input_bytes = 0;
  double output_bytes = 0;
  double succeeded = 0;
  double failed = 0;
  double dropped = 0;
  double refused = 0;
  // Upper bounds, in seconds; infinite beyond the daemon's last bucket.
  double latency_p50 = 0;
  double latency_p90 = 0;
  double latency_p99 = 0;
  std::vector<Device> devices;  // In the order of GetStatsResponse.devices.
};

}  // namespace parityd::cli
