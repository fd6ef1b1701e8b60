#pragma once

#include <string>
#include <vector>

#include "engine/devices/device.h"

struct _cl_device_id;

namespace parityd {

// An OpenCL device as its driver describes it.
struct FoundDevice {
  _cl_device_id* handle = nullptr;
  DeviceInfo info;
  std::string unusable_reason;        // The reason, or empty if the device is usable.
  std::string uuid;                   // Empty if the driver reports none.
  std::string pci_address;            // Empty if the driver reports none.
  double performance_score = 0;       // Compute units times clock frequency. Only for sorting.
  uint32_t nvidia_generation = 0;     // The major compute capability, or 0.
  bool has_unified_memory = false;    // Its buffers are in host RAM.
  bool copies_host_pointers = false;  // A CL_MEM_USE_HOST_PTR buffer allocates device memory.
};

struct DiscoveryResult {
  std::vector<std::string> platforms;
  std::vector<FoundDevice> devices;
  std::vector<std::string> failures;  // The errors of platform and device queries.
};

// Queries every OpenCL driver. The absence of drivers is not a failure.
DiscoveryResult FindOpenClDevices();

// Keeps one entry for a device that several drivers list, preferring a usable one. Then sorts GPUs
// first and by descending performance_score, and assigns the IDs.
std::vector<FoundDevice> MergeAndRank(std::vector<FoundDevice> devices);

}  // namespace parityd
