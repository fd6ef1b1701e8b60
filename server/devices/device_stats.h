#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "engine/devices/device.h"

namespace parityd {

enum class DeviceState { kInService, kStandby, kOutOfService };

struct DeviceStats {
  absl::Duration out_of_service_for;
  StageSeconds seconds;
  // parityd.proto defines the remaining fields.
  DeviceState state = DeviceState::kInService;
  std::string last_fault;
  double busy_seconds = 0;
  uint64_t batches = 0;
  uint64_t tiles = 0;
  uint64_t input_bytes = 0;
  uint64_t output_bytes = 0;
  uint64_t failed_checks = 0;
  uint64_t errors = 0;
  uint64_t hangs = 0;
  uint64_t fallback_tiles = 0;
  uint64_t recoveries = 0;
  uint64_t disputed_tiles = 0;
};

}  // namespace parityd
