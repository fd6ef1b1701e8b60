#include "server/diagnostics/host_facts.h"

#include <fstream>

#include "absl/strings/match.h"
#include "common/environment.h"

namespace parityd {
namespace {

namespace fs = std::filesystem;

// Zero or empty if the file is missing.
template <typename Value>
Value ReadFirstValue(const fs::path& file) {
  Value value{};
  std::ifstream(file) >> value;
  return value;
}

}  // namespace

GpuDriverFiles GpuDriverFiles::Read(const fs::path& root) {
  std::error_code error;
  const fs::path directory = GetEnvironmentVariable("OCL_ICD_VENDORS", "/etc/OpenCL/vendors");
  GpuDriverFiles driver_files = {.nvidia_node = fs::exists(root / "dev/nvidiactl", error),
                                 .amd_node = fs::exists(root / "dev/kfd", error),
                                 .icd_directory = directory};
  const fs::path rooted_directory =
      directory.is_absolute() ? root / directory.relative_path() : directory;
  for (fs::directory_iterator file(rooted_directory, error), end; !error && file != end;
       file.increment(error)) {
    driver_files.nvidia_icd |=
        file->path().extension() == ".icd" &&
        absl::StrContains(ReadFirstValue<std::string>(*file), "libnvidia-opencl");
  }
  return driver_files;
}

std::optional<PcieLink> PcieLink::Read(const fs::path& root, const std::string& pci_address) {
  const fs::path device = root / "sys/bus/pci/devices" / pci_address;
  const PcieLink link = {ReadFirstValue<double>(device / "current_link_speed"),
                         ReadFirstValue<int>(device / "current_link_width"),
                         ReadFirstValue<int>(device / "max_link_width")};
  // A virtual machine may report a width of 0 or 255.
  const bool plausible = link.gigatransfers > 0 && link.lanes > 0 && link.max_lanes <= 32;
  return plausible ? std::optional(link) : std::nullopt;
}

}  // namespace parityd
