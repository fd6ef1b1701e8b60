#pragma once

#include <span>
#include <string>

#include "server/devices/device_set.h"
#include "server/devices/device_stats.h"

namespace parityd {

struct Health {
  bool ready = true;          // Whether load balancers should send new calls.
  bool degraded = false;      // Whether a device is out of service.
  bool on_gpu = false;        // Whether a GPU is in service.
  bool must_restart = false;  // Whether --devices=gpu has had no GPU for too long.
  std::string summary;        // One line.
};

// `stats` has one element for each of `device_set.devices`.
Health AssessHealth(const DeviceSet& device_set, std::span<const DeviceStats> stats);

}  // namespace parityd
