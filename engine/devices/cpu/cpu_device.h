#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/devices/device.h"

namespace parityd {

// The kernels of this build that this processor supports, fastest first.
std::vector<std::string> ListCpuKernelNames();

struct CpuOptions {
  int threads = 1;  // The number of concurrent batches. Each runs on the calling thread.
  std::string
      kernel;  // One of ListCpuKernelNames(), or empty for the fastest that passes its test.
  bool standby = false;
};

// Opens the device with the ID "cpu", which runs native SIMD code and needs no OpenCL.
absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(const CpuOptions& options);

// A process-wide CPU device with the default options.
Device& GetDefaultCpuDevice();

}  // namespace parityd
