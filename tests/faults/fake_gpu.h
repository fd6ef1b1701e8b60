// What the fake CUDA driver and the OpenCL layer's import agree on: GPU memory is a memfd.
#pragma once

#include <array>

namespace parityd::testing {

inline constexpr char kFakeGpuMemoryName[] = "fake-gpu-memory";
inline constexpr std::array<char, 16> kFakeGpuUuid = {1, 2,  3,  4,  5,  6,  7,  8,
                                                      9, 10, 11, 12, 13, 14, 15, 16};

}  // namespace parityd::testing
