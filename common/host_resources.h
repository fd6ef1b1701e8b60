// The CPUs and memory available to this process. `root` is the directory that holds sys and proc.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace parityd {

// The lowest CPU quota of the process's cgroup and its ancestors, rounded up to whole CPUs.
std::optional<int> ReadCgroupCpuLimit(const std::filesystem::path& root = "/");

// The size of the affinity mask, capped by ReadCgroupCpuLimit() as of the first call.
int GetUsableCpuCount();

// Physical memory, capped by memory.max and memory.high (cgroup v1: memory.limit_in_bytes) of the
// process's cgroup and its ancestors.
uint64_t GetUsableMemoryBytes(const std::filesystem::path& root = "/");

}  // namespace parityd
