#pragma once

#include "tests/bench/processes.h"

namespace parityd::testing {

struct OverloadOptions {
  double seconds = 10;  // For each measurement.
  int clients = 1000;
  int processes = 0;
  double demand_factor = 10;
  size_t shrink = 1;  // Divides the bulk load's shard sizes.
};

// Each prints its measurements, and exits on a wrong reply or a failed call.
void MeasureThroughput(MonitoredDaemon& daemon, const OverloadOptions& options);
void MeasureLatencyUnderBulk(MonitoredDaemon& daemon, const OverloadOptions& options);

}  // namespace parityd::testing
