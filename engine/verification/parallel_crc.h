#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/devices/digest_report.h"

namespace parityd {

// Returns the CRC32C of each range, with its rows concatenated. The calling thread does the work,
// with help from a process-wide thread pool if there is much of it. Thread-safe.
std::vector<uint32_t> ComputeCrcsInParallel(std::span<const HostRange> ranges);

}  // namespace parityd
