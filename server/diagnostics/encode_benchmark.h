// Measures a device's encode throughput.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/devices/device.h"

namespace parityd {

inline constexpr uint32_t kBenchmarkDataShards = 128;
inline constexpr uint32_t kBenchmarkParityShards = 32;
// With a pool of this size, an OpenCL device encodes the stripe in one pass.
inline constexpr uint64_t kBenchmarkDeviceBytes = uint64_t{128} << 20;

enum class Technique { kMultiply, kTransform };

// Encodes an 8 MiB stripe three times and returns the best kernel-only rate, in source bytes per
// second. `device` must have profiling on. INTERNAL if its parity differs from the host's.
absl::StatusOr<double> MeasureEncodeRate(Device& device, Technique technique);

}  // namespace parityd
