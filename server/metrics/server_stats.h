#pragma once

#include <cstddef>
#include <vector>

#include "engine/planning/plan_cache.h"
#include "server/devices/health.h"
#include "server/memory/budget.h"
#include "server/metrics/call_metrics.h"
#include "server/scheduling/scheduler.h"

namespace parityd {

// A snapshot of the daemon's counters.
struct ServerStats {
  std::vector<DeviceInfo> devices;  // In the order of `jobs.devices`.
  Scheduler::Stats jobs;
  CallMetrics::ByMethod calls;
  MemoryBudget::Stats memory;
  PlanCache::Stats plans;
  size_t region_count = 0;
};

// What InfoService and the metrics report on. Thread-safe.
class StatsSource {
 public:
  virtual ~StatsSource() = default;
  virtual Health GetHealth() const = 0;
  virtual ServerStats GetStats() const = 0;
};

// The label for `state` in parityd.proto and the metrics.
constexpr const char* GetDeviceStateName(DeviceState state) {
  using enum DeviceState;
  return state == kInService ? "in service" : state == kStandby ? "standby" : "out of service";
}

}  // namespace parityd
