// Parsing of user-supplied daemon addresses.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace parityd {

// The path in "unix:PATH" or "unix://PATH"; nullopt for any other address.
std::optional<std::string> GetUnixSocketPath(const std::string& address);

// `address` as a gRPC target URI, with "%", "?" and "#" in a socket path percent-encoded.
std::string MakeGrpcTarget(const std::string& address);

// Splits a comma-separated list and trims its entries. A Unix socket address is never split.
std::vector<std::string> SplitAddresses(const std::string& list);

}  // namespace parityd
