#include "client/library/targets.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "client/library/credentials.h"
#include "common/rpc/address.h"
#include "common/status_macros.h"

namespace parityd::internal {
namespace {

bool IsIpv4(const std::string& address) {
  in_addr ignored{};
  return inet_pton(AF_INET, address.substr(0, address.rfind(':')).c_str(), &ignored) == 1;
}

bool IsSingleHost(const std::string& address) {
  return IsIpv4(address) || address.starts_with('[') || address.starts_with("localhost:");
}

}  // namespace

absl::StatusOr<Targets> Targets::FromOptions(const ClientOptions& options) {
  const std::string& address = options.address;
  if (GetUnixSocketPath(address)) {
    if (!address.contains(',')) return Targets{{MakeGrpcTarget(address)}, false};
    return InvalidArgument("address is \"%s\"; expected a socket path without a comma", address);
  }
  const bool is_grpc_list = address.starts_with("ipv4:") || address.starts_with("ipv6:");
  // gRPC would try port 443.
  if (!address.contains(':')) {
    return InvalidArgument("address is \"%s\"; expected HOST:PORT or unix:PATH", address);
  }
  if (is_grpc_list || !address.contains(',')) {
    return Targets{{address}, !IsSingleHost(address)};
  }
  std::vector<std::string> entries = SplitAddresses(address);
  for (const std::string& entry : entries) {
    if (!entry.contains(':') || GetUnixSocketPath(entry)) {
      return InvalidArgument("address list \"%s\" contains \"%s\"; expected HOST:PORT", address,
                             entry);
    }
  }
  const bool has_common_server_name = !UsesTls(options) || !options.tls.server_name.empty();
  if (has_common_server_name && std::ranges::all_of(entries, IsIpv4)) {
    return Targets{{"ipv4:" + absl::StrJoin(entries, ",")}};
  }
  return Targets{std::move(entries)};
}

}  // namespace parityd::internal
