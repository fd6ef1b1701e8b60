#pragma once

#include "absl/status/status.h"
#include "engine/devices/device.h"

namespace parityd {

// Runs a small batch that covers every field and matrix form, transforms, addends, checks and
// partial blocks. Returns INTERNAL, with the name of the case, if a result differs from the
// reference device's.
absl::Status CheckKnownAnswers(Device& device);

}  // namespace parityd
