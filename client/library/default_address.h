// Selects a daemon when ClientOptions::address is empty.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "parityd/client.h"

namespace parityd::internal {

// Connects to `socket_address` if it accepts a connection, otherwise to `fallback_address`. If both
// are unreachable, the error gives both causes.
absl::StatusOr<std::unique_ptr<Client>> ConnectToDefaultAddress(
    ClientOptions options, const std::string& socket_address = kDefaultSocketAddress,
    const std::string& fallback_address = kDefaultAddress);

}  // namespace parityd::internal
