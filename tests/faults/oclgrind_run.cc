// Runs every portable kernel, through the known-answer test and the health checks.
#include <iostream>

#include "engine/devices/opencl/opencl_device.h"
#include "engine/verification/health_check_job.h"

int main() {
  const parityd::DiscoveryResult discovered = parityd::FindOpenClDevices();
  if (discovered.devices.empty()) return 1;
  const auto device =
      parityd::OpenClDevice::Open(discovered.devices[0], {.memory_bytes = 12 << 20});
  const absl::Status status = device.ok() ? parityd::RunHealthChecks(**device) : device.status();
  std::cout << discovered.devices[0].info.name << ": " << status << "\n";
  return status.ok() ? 0 : 1;
}
