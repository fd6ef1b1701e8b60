// Converts probe results to findings with remedies. Accesses no device.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/devices/opencl/microbenchmarks.h"
#include "parityd/v1/doctor.pb.h"
#include "server/devices/device_choice.h"
#include "server/diagnostics/host_facts.h"

namespace parityd {

v1::Finding EvaluateDrivers(const DiscoveryResult& discovery);
// Whether jobs would run on a GPU, and if not, why.
v1::Finding EvaluateDeviceChoice(const DeviceChoice& choice, const DiscoveryResult& discovery,
                                 const GpuDriverFiles& driver_files);

// Whether the selected devices have the extensions that device buffers need.
v1::Finding EvaluateDeviceBuffers(const DeviceChoice& choice, const DiscoveryResult& discovery);

// For an OpenCL error or a wrong result.
v1::Finding EvaluateError(const absl::Status& error);

v1::Finding EvaluateRoundTrip(const absl::StatusOr<double>& seconds);
v1::Finding EvaluateVectorAdd(const absl::StatusOr<DeviceMicrobenchmarks::AddRates>& rates);
v1::Finding EvaluateTransfers(const absl::StatusOr<DeviceMicrobenchmarks::TransferRates>& rates,
                              const DeviceInfo& device, const std::optional<PcieLink>& link);
v1::Finding EvaluateSort(const absl::StatusOr<double>& launches_per_second);

// `speed` comes from MeasureEncodeRate. With `has_fallback`, a failure is only a warning.
v1::Finding EvaluateKernel(const absl::StatusOr<double>& speed, bool has_fallback);
v1::Finding ReportMissingTensorKernel();

}  // namespace parityd
