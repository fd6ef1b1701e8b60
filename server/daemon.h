#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "server/devices/device_set.h"
#include "server/devices/health.h"
#include "server/server_resources.h"
#include "server/transport/endpoint.h"
#include "server/transport/tls.h"

namespace grpc {
class Service;
}

namespace parityd {

// The running services. The destructor drains them, and returns within 2 s of `drain_timeout`.
class Daemon : public StatsSource {
 public:
  struct Options {
    ServerResources::Options resources;
    mode_t socket_mode = 0600;
    absl::Duration drain_timeout = absl::Seconds(25);
    TlsFiles tls;
    int max_connections = 16384;
    // An older connection takes no new calls, so its client resolves the address again.
    absl::Duration max_connection_age = absl::InfiniteDuration();
    // How long a stopping daemon reports that it is not ready, but still accepts new calls.
    absl::Duration drain_delay = absl::ZeroDuration();
    std::vector<grpc::Service*> extra_services;  // Synchronous; they must outlive the daemon.
  };

  static absl::StatusOr<std::unique_ptr<Daemon>> Start(
      std::vector<std::unique_ptr<Endpoint>> endpoints, DeviceSet device_set,
      const Options& options);

  // With the ports that were chosen in place of port 0.
  virtual const std::vector<std::string>& addresses() const = 0;
};

}  // namespace parityd
