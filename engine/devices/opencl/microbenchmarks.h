// Microbenchmarks of an OpenCL device that involve no coding.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/devices/opencl/opencl_device.h"

namespace parityd {

// Uses a separate context and at most 96 MiB of device memory. Each measurement is timed by event
// profiling, blocks until the device is done, and returns INTERNAL if the result differs from the
// host's. Bandwidths are the best of several trials, in bytes per second. Not thread-safe.
class DeviceMicrobenchmarks {
 public:
  struct AddRates {
    double device = 0;  // Counts the bytes read and written.
    double host = 0;    // On one core.
  };
  struct TransferRates {
    double upload = 0;  // From pinned memory.
    double download = 0;
  };
  static constexpr int kSortLaunches = 4096;

  // Reads only `options.cache_directory` and `options.source`.
  static absl::StatusOr<std::unique_ptr<DeviceMicrobenchmarks>> Open(const FoundDevice& found,
                                                                     const OpenClOptions& options);
  virtual ~DeviceMicrobenchmarks() = default;

  // The median seconds to upload, double and download a small array.
  virtual absl::StatusOr<double> MeasureRoundTrip() = 0;
  virtual absl::StatusOr<AddRates> MeasureVectorAdd() = 0;
  virtual absl::StatusOr<TransferRates> MeasureTransfers() = 0;
  // Launches per second, in a sort that fails if any launch is dropped or reordered.
  virtual absl::StatusOr<double> MeasureLaunchRate() = 0;
};

}  // namespace parityd
