// Diagnostics for the host and the devices that `DeviceSetOptions` selects, in separate contexts.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/devices/device_set.h"

namespace parityd {

// parityd.v1.DoctorService, a synchronous service. It must outlive the server.
std::unique_ptr<grpc::Service> NewDoctorService(const DeviceSetOptions& options);

struct SettingCheck {
  std::string name;
  absl::Status status;
};
// `can_open_devices` is false if a probe failed or hung.
using SettingsChecker = absl::FunctionRef<std::vector<SettingCheck>(bool can_open_devices)>;

// `parityd --check`: prints the service's report plus the results of `check_settings`. Returns 1 if
// anything failed, else 0. If a driver has hung, exits the process with that code instead.
int RunStartupCheck(const DeviceSetOptions& options, SettingsChecker check_settings);

}  // namespace parityd
