// GPU information from the file system, independent of OpenCL.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace parityd {

struct GpuDriverFiles {
  // `root` is "/" outside tests.
  static GpuDriverFiles Read(const std::filesystem::path& root);

  bool nvidia_node = false;  // The kernel driver is loaded and visible in this container.
  bool nvidia_icd = false;   // An ICD file names NVIDIA's library.
  bool amd_node = false;
  std::string icd_directory;
};

struct PcieLink {
  // nullopt if sysfs has no values. An idle GPU slows its link, so call this after a transfer.
  static std::optional<PcieLink> Read(const std::filesystem::path& root,
                                      const std::string& pci_address);

  double gigatransfers = 0;  // Per second and lane.
  int lanes = 0;
  int max_lanes = 0;  // The card's maximum.
};

}  // namespace parityd
