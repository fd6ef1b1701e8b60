#include "server/config/validation.h"

#include "common/rpc/address.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

// Whether the pools fit depends on the devices: an integrated GPU's counts against --memory.
absl::Status TryAllocatingPools(const Settings& settings) {
  ASSIGN_OR_RETURN(const DeviceSet device_set,
                   DeviceSet::Open(FindOpenClDevices(), settings.GetDeviceSetOptions()));
  return ServerResources::Create(device_set, {}, settings.daemon.resources).status();
}

}  // namespace

std::vector<SettingCheck> CheckSettings(const Settings& settings, bool can_open_devices) {
  std::vector<SettingCheck> checks;
  AddressChecker checker;
  for (const std::string& address : settings.GetListenAddresses()) {
    checks.push_back({"--listen", checker.Check(address, settings.allows_remote_clients())});
  }
  if (const std::string& address = settings.metrics_listen; !address.empty()) {
    checks.push_back({"--metrics-listen",
                      GetUnixSocketPath(address)
                          ? InvalidArgument("%s is a Unix socket; expected HOST:PORT", address)
                          : checker.Check(address, /*allowed_beyond_loopback=*/true)});
  }
  if (!settings.daemon.tls.cert_file.empty()) {
    checks.push_back({"TLS files", Tls::CheckFiles(settings.daemon.tls)});
  }
  checks.push_back({"--memory", settings.daemon.resources.Validate()});
  // The default pool is sized to fit.
  const bool allocates = can_open_devices && settings.device_set.opencl.memory_bytes != 0;
  checks.push_back({"--device-memory", allocates ? TryAllocatingPools(settings)
                                                 : ValidateOptions(settings.device_set)});
  return checks;
}

}  // namespace parityd
