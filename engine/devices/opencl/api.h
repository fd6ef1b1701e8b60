// The OpenCL C++ bindings, and the conversion of their exceptions to statuses.
#pragma once

#include <CL/opencl.hpp>
#include <string_view>

#include "absl/status/status.h"

namespace parityd {

// INTERNAL, naming the call, the device and the symbolic error.
absl::Status ConvertOpenClError(const cl::Error& error, std::string_view device);

// Returns the Status or StatusOr that `body` returns, or the OpenCL error that it throws.
template <typename Body>
auto CatchOpenCl(std::string_view device, Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const cl::Error& error) {
    return ConvertOpenClError(error, device);
  }
}

}  // namespace parityd
