#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "engine/devices/device.h"

namespace parityd {

// The first import on a context compiles kernels.
inline constexpr std::chrono::seconds kImportTimeout{90};

using DeviceOpener = std::function<absl::StatusOr<std::unique_ptr<Device>>()>;

// Returns a device that forwards to `first`, and after each Reopen to a new instance from `open`,
// on which it pins and imports the same memory. A hung driver blocks neither PinMemory nor
// unpinning for long, and ImportMemory for at most kImportTimeout. A hung RunBatch keeps its own
// instance alive, and may outlive the returned device.
std::unique_ptr<Device> MakeReplaceableDevice(std::unique_ptr<Device> first, DeviceOpener open);

}  // namespace parityd
