#include "common/host_resources.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace parityd::testing {
namespace {

class CgroupTest : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void WriteFile(const std::string& name, const char* text) {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << '\n';
  }
  void WriteLimit(const std::string& name, const char* text) {
    WriteFile("sys/fs/cgroup/" + name, text);
  }

  const std::filesystem::path root_ =
      ::testing::TempDir() + "parityd-cgroup-" + std::to_string(getpid());
};

TEST_F(CgroupTest, MemoryLimitIsTheLowestOfAllAncestors) {
  // The values for "unlimited" in v1 and v2.
  WriteLimit("memory/memory.limit_in_bytes", "9223372036854771712");
  WriteLimit("memory.max", "max");
  WriteLimit("memory.high", "max");
  EXPECT_EQ(GetUsableMemoryBytes(root_), sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));

  WriteLimit("memory/memory.limit_in_bytes", "4000");
  EXPECT_EQ(GetUsableMemoryBytes(root_), 4000);
  WriteLimit("memory.max", "3000");
  EXPECT_EQ(GetUsableMemoryBytes(root_), 3000);

  WriteFile("proc/self/cgroup",
            "2:memory:/v1\n1:name=systemd:/other\n0::/system.slice/parityd.service");
  WriteLimit("other/memory.max", "4");
  WriteLimit("system.slice/parityd.service/memory.max", "2000");
  EXPECT_EQ(GetUsableMemoryBytes(root_), 2000);
  WriteLimit("system.slice/memory.max", "1000");
  EXPECT_EQ(GetUsableMemoryBytes(root_), 1000);
  WriteLimit("system.slice/parityd.service/memory.high", "900");
  EXPECT_EQ(GetUsableMemoryBytes(root_), 900);
  WriteLimit("memory/v1/memory.limit_in_bytes", "800");
  EXPECT_EQ(GetUsableMemoryBytes(root_), 800);
}

TEST_F(CgroupTest, CpuLimitIsTheLowestQuotaRoundedUp) {
  WriteLimit("cpu.max", "max 100000");
  WriteLimit("cpu/cpu.cfs_quota_us", "-1");
  WriteLimit("cpu/cpu.cfs_period_us", "100000");
  EXPECT_EQ(ReadCgroupCpuLimit(root_), std::nullopt);

  WriteLimit("cpu.max", "800000 100000");
  EXPECT_EQ(ReadCgroupCpuLimit(root_), 8);
  WriteFile("proc/self/cgroup", "3:cpu,cpuacct:/v1\n0::/system.slice/parityd.service");
  WriteLimit("cpu/v1/cpu.cfs_quota_us", "250000");
  WriteLimit("cpu/v1/cpu.cfs_period_us", "50000");
  EXPECT_EQ(ReadCgroupCpuLimit(root_), 5);
  WriteLimit("system.slice/parityd.service/cpu.max", "250000 100000");
  EXPECT_EQ(ReadCgroupCpuLimit(root_), 3);
  WriteLimit("system.slice/cpu.max", "1000 100000");
  EXPECT_EQ(ReadCgroupCpuLimit(root_), 1);
}

}  // namespace
}  // namespace parityd::testing
