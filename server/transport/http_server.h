#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/metrics/server_stats.h"

namespace parityd {

// Serves /metrics, /livez and /readyz in plain HTTP, from before the daemon starts until after it
// stops. Thread-safe.
class MetricsHttpServer {
 public:
  // `address` is HOST:PORT.
  static absl::StatusOr<std::unique_ptr<MetricsHttpServer>> Start(const std::string& address);
  virtual ~MetricsHttpServer() = default;

  // With the port that was chosen in place of port 0.
  virtual const std::string& address() const = 0;

  // Reports on `source` until the next call. With null it reports "not ready".
  virtual void Watch(const StatsSource* source) = 0;
};

}  // namespace parityd
