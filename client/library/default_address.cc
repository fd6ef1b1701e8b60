#include "client/library/default_address.h"

#include <sys/socket.h>

#include "absl/strings/str_cat.h"
#include "common/rpc/address.h"
#include "common/rpc/region_socket.h"

namespace parityd {
namespace {

absl::Status ProbeSocket(const std::string& address) {
  return ConnectToUnixSocket(*GetUnixSocketPath(address), SOCK_STREAM | SOCK_NONBLOCK).status();
}

}  // namespace

std::string FindDefaultAddress() {
  return ProbeSocket(kDefaultSocketAddress).ok() ? kDefaultSocketAddress : kDefaultAddress;
}

absl::StatusOr<std::unique_ptr<Client>> internal::ConnectToDefaultAddress(
    ClientOptions options, const std::string& socket_address, const std::string& fallback_address) {
  const absl::Status socket_status = ProbeSocket(socket_address);
  options.address = socket_status.ok() ? socket_address : fallback_address;
  auto client = Client::Connect(options);
  if (socket_status.ok() || !absl::IsUnavailable(client.status())) return client;
  return absl::UnavailableError(
      absl::StrCat(client.status().message(), "; ", socket_status.message()));
}

}  // namespace parityd
