#pragma once

#include <string>
#include <variant>
#include <vector>

#include "server/config/logging.h"
#include "server/daemon.h"

namespace parityd {

struct Settings {
  // `listen` and `also_listen`, without addresses that both contain.
  std::vector<std::string> GetListenAddresses() const;
  // `device_set`, with a default pool in host memory limited to a quarter of --memory.
  DeviceSetOptions GetDeviceSetOptions() const;
  bool allows_remote_clients() const { return insecure || !daemon.tls.client_ca_file.empty(); }

  std::vector<std::string> listen = {"127.0.0.1:7316"};
  std::vector<std::string> also_listen;
  std::string metrics_listen;  // Empty disables the metrics server.
  bool insecure = false;
  bool check = false;
  LogOptions log;
  DeviceSetOptions device_set;
  Daemon::Options daemon;
};

// Flags override the environment, which overrides the config file. Returns an exit code instead
// after printing help, the version or an error.
std::variant<Settings, int> ReadSettings(int argc, const char* const* argv);

}  // namespace parityd
