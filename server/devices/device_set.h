#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/devices/opencl/opencl_device.h"

namespace parityd {

struct DeviceSetOptions {
  std::string devices = "auto";  // The value of --devices.
  int cpu_threads = 0;           // 0 means one for each usable CPU.
  OpenClOptions opencl;
};

// Makes the checks that need no driver.
absl::Status ValidateOptions(const DeviceSetOptions& options);

// The devices that the daemon has opened, and the reason why it skipped each of the others.
struct DeviceSet {
  struct Skipped {
    DeviceInfo info;
    std::string reason;
  };

  // Fails, with the likely cause, if a device that `options.devices` requires is not usable.
  static absl::StatusOr<DeviceSet> Open(const DiscoveryResult& discovery,
                                        const DeviceSetOptions& options);

  std::vector<Device*> GetDevicePointers() const;
  bool has_gpu() const;
  // The CPU's cost model, if it is in service beside other devices.
  std::optional<CostModel> GetHostCosts() const;

  std::vector<std::unique_ptr<Device>> devices;  // The fastest first, and the CPU last.
  bool requires_gpu = false;                     // --devices=gpu
  bool automatic = false;                        // --devices=auto
  std::vector<Skipped> skipped;
  std::vector<std::string> platforms;
  std::vector<std::string> warnings;
  std::string summary;  // One line.
};

}  // namespace parityd
