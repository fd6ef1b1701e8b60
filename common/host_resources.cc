#include "common/host_resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "common/arithmetic.h"

namespace parityd {
namespace {

// The directories whose limits apply to this process, in the v2 hierarchy and in the v1 hierarchy
// of `controller`. In a container the limit is at the mount point; under systemd it is below it.
std::vector<std::filesystem::path> ListCgroupDirectories(const std::filesystem::path& root,
                                                         const std::string& controller) {
  const std::filesystem::path v2_mount = root / "sys/fs/cgroup";
  const std::filesystem::path v1_mount = v2_mount / controller;
  std::vector directories = {v2_mount, v1_mount};
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // hierarchy-id:controller-list:path
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    const bool is_v2 = fields[1].empty();
    if (!is_v2 && !std::ranges::contains(controllers, controller)) continue;
    std::filesystem::path directory = is_v2 ? v2_mount : v1_mount;
    for (const auto& name : std::filesystem::path(fields[2]).relative_path()) {
      directories.push_back(directory /= name);
    }
  }
  return directories;
}

}  // namespace

std::optional<int> ReadCgroupCpuLimit(const std::filesystem::path& root) {
  std::optional<int> limit;
  for (const auto& directory : ListCgroupDirectories(root, "cpu")) {
    // An unlimited quota is "max" in v2 and -1 in v1.
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(directory / "cpu.max") >> quota >> period)) {
      std::ifstream(directory / "cpu.cfs_quota_us") >> quota;
      std::ifstream(directory / "cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) continue;
    limit =
        static_cast<int>(std::min<uint64_t>(DivideUp(quota, period), limit.value_or(CPU_SETSIZE)));
  }
  return limit;
}

int GetUsableCpuCount() {
  static const int cgroup_limit = ReadCgroupCpuLimit().value_or(CPU_SETSIZE);
  cpu_set_t affinity;
  if (sched_getaffinity(0, sizeof(affinity), &affinity) != 0) return cgroup_limit;
  return std::min(CPU_COUNT(&affinity), cgroup_limit);
}

uint64_t GetUsableMemoryBytes(const std::filesystem::path& root) {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const auto& directory : ListCgroupDirectories(root, "memory")) {
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      uint64_t limit = 0;
      if (std::ifstream(directory / name) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace parityd
