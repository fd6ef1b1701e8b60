#include "server/devices/health.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace parityd {

Health AssessHealth(const DeviceSet& device_set, std::span<const DeviceStats> stats) {
  // Allows three attempts to reopen. After some faults only a new process can create a context.
  constexpr absl::Duration kMaxGpuOutage = absl::Seconds(10);
  Health health;
  std::vector<std::string> names_in_service;
  std::string faults;
  absl::Duration shortest_outage = absl::InfiniteDuration();
  for (size_t i = 0; i < stats.size(); ++i) {
    const DeviceInfo& info = device_set.devices[i]->info();
    if (stats[i].state == DeviceState::kInService) {
      names_in_service.push_back(info.name);
      health.on_gpu |= info.is_gpu();
    } else if (stats[i].state == DeviceState::kOutOfService) {
      const std::string& fault = stats[i].last_fault;
      absl::StrAppend(&faults, "; ", info.id, " out of service (",
                      fault.substr(0, fault.find('\n')), ")");
      shortest_outage = std::min(shortest_outage, stats[i].out_of_service_for);
    }
  }
  if (names_in_service.empty()) names_in_service.emplace_back("the CPU");
  health.degraded = !faults.empty();
  health.ready = health.on_gpu || !device_set.requires_gpu;
  health.must_restart = !health.ready && shortest_outage > kMaxGpuOutage;
  health.summary = health.degraded
                       ? absl::StrCat("using ", absl::StrJoin(names_in_service, ", "), faults)
                       : device_set.summary;
  return health;
}

}  // namespace parityd
