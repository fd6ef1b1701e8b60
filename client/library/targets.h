#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "parityd/client.h"

namespace parityd::internal {

// ClientOptions::address as gRPC target URIs.
struct Targets {
  static absl::StatusOr<Targets> FromOptions(const ClientOptions& options);

  // gRPC balances over all the addresses of one target, and accepts a list of IPv4 addresses as
  // one target. Each name in a list needs its own target, for DNS and certificate verification.
  std::vector<std::string> uris;
  bool is_load_balanced = true;
};

}  // namespace parityd::internal
