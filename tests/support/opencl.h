#pragma once

#include <iostream>

#include "engine/devices/opencl/opencl_device.h"

namespace parityd::testing {

// Returns the fastest OpenCL device (a GPU if present, otherwise PoCL) and prints its name once.
inline const FoundDevice& GetTestDevice() {
  static const FoundDevice device = [] {
    FoundDevice found = FindOpenClDevices().devices.at(0);
    std::cout << "OpenCL device: " << found.info.name << '\n' << std::flush;
    return found;
  }();
  return device;
}

}  // namespace parityd::testing
