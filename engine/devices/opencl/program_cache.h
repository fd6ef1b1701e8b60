#pragma once

#include <filesystem>
#include <string>

#include "engine/devices/device.h"
#include "engine/devices/opencl/api.h"

namespace parityd {

// Builds `source` for the context's only device, through a cache in `cache_directory` unless that
// is empty. A missing, corrupt or rejected cache entry is rebuilt, and a failure to save one is
// ignored. Throws cl::Error.
cl::Program BuildProgram(const cl::Context& context, const DeviceInfo& device,
                         const std::string& source, const std::string& options,
                         const std::filesystem::path& cache_directory);

}  // namespace parityd
