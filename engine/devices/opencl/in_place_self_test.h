#pragma once

#include "absl/status/status.h"
#include "engine/devices/device.h"
#include "engine/devices/opencl/pipeline.h"

namespace parityd {

// Runs tiles in place on private buffers, and compares their outputs, fingerprints and CRCs with
// those of the same tiles in host memory. `device` runs its passes on `pipeline`. May throw
// cl::Error.
absl::Status TestInPlaceKernels(Device& device, Pipeline& pipeline);

}  // namespace parityd
