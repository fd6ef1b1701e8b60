#include "server/transport/endpoint.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/rpc/address.h"
#include "common/rpc/region_socket.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

constexpr char kLockFileSuffix[] = ".lock";

absl::Status MakeAddressInUseError(const std::string& address) {
  return absl::AlreadyExistsError(absl::StrCat("cannot listen on ", address, ": already in use"));
}

template <typename Address>
Address CastAddress(const sockaddr_storage& address) {
  Address result;
  std::memcpy(&result, &address, sizeof(result));
  return result;
}

// In network byte order. sockaddr_in and sockaddr_in6 have it at the same offset.
in_port_t GetPort(const sockaddr_storage& address) {
  return CastAddress<sockaddr_in>(address).sin_port;
}

bool IsLoopback(const sockaddr_storage& address) {
  if (address.ss_family == AF_INET6) {
    const in6_addr host = CastAddress<sockaddr_in6>(address).sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(&host);
  }
  return ntohl(CastAddress<sockaddr_in>(address).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool IsWildcard(const sockaddr_storage& address) {
  if (address.ss_family == AF_INET6) {
    const in6_addr host = CastAddress<sockaddr_in6>(address).sin6_addr;
    return IN6_IS_ADDR_UNSPECIFIED(&host);
  }
  return CastAddress<sockaddr_in>(address).sin_addr.s_addr == INADDR_ANY;
}

bool IsSameAddress(const sockaddr_storage& a, const sockaddr_storage& b) {
  if (a.ss_family != b.ss_family || GetPort(a) != GetPort(b)) return false;
  if (a.ss_family == AF_INET) {
    return CastAddress<sockaddr_in>(a).sin_addr.s_addr ==
           CastAddress<sockaddr_in>(b).sin_addr.s_addr;
  }
  const auto first = CastAddress<sockaddr_in6>(a);
  const auto second = CastAddress<sockaddr_in6>(b);
  return IN6_ARE_ADDR_EQUAL(&first.sin6_addr, &second.sin6_addr) &&
         first.sin6_scope_id == second.sin6_scope_id;
}

absl::Status CheckSingleAddress(const std::string& address) {
  if (address.find(':', address.find(',')) == std::string::npos) return absl::OkStatus();
  return InvalidArgument("cannot listen on \"%s\": expected one address, not a list", address);
}

// The distinct socket addresses of HOST:PORT.
absl::StatusOr<std::vector<sockaddr_storage>> ResolveTcpAddress(const std::string& address,
                                                                bool allowed_beyond_loopback) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > 65535) {
    return InvalidArgument("cannot listen on \"%s\": expected HOST:PORT or unix:PATH", address);
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &list)) {
    return InvalidArgument("cannot listen on %s: %s", address, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list_owner(list, freeaddrinfo);
  std::vector<sockaddr_storage> resolved;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    sockaddr_storage next{};
    std::memcpy(&next, entry->ai_addr, entry->ai_addrlen);
    if (!allowed_beyond_loopback && !IsLoopback(next)) {
      return InvalidArgument(
          "%s is not a loopback address; set --tls-client-ca to authenticate clients, or "
          "--insecure on a trusted network",
          address);
    }
    // A hosts file may list one address twice.
    if (std::ranges::none_of(resolved,
                             [&](const auto& seen) { return IsSameAddress(seen, next); })) {
      resolved.push_back(next);
    }
  }
  return resolved;
}

// Invalid on failure, with errno set. `port` is in network byte order; 0 becomes the assigned port.
FileDescriptor BindSocket(sockaddr_storage address, in_port_t& port) {
  FileDescriptor bound(socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (bound.get() < 0) return {};
  const int on = 1;
  const int off = 0;
  setsockopt(bound.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  setsockopt(bound.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  std::memcpy(reinterpret_cast<char*>(&address) + offsetof(sockaddr_in, sin_port), &port,
              sizeof(port));
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = address.ss_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  if (bind(bound.get(), generic, size) != 0 || getsockname(bound.get(), generic, &size) != 0) {
    return {};
  }
  port = GetPort(address);
  return bound;
}

// Either wildcard address binds both IPv4 and IPv6, if the host has IPv6.
FileDescriptor BindWildcard(in_port_t& port) {
  FileDescriptor bound = BindSocket({.ss_family = AF_INET6}, port);
  if (bound.get() >= 0 || errno == EADDRINUSE) return bound;
  return BindSocket({.ss_family = AF_INET}, port);
}

struct BoundSockets {
  std::vector<FileDescriptor> sockets;
  in_port_t port = 0;
};

// Binds all of `resolved` to one port. ALREADY_EXISTS if it is in use.
absl::StatusOr<BoundSockets> BindTcpAddresses(const std::string& address,
                                              const std::vector<sockaddr_storage>& resolved) {
  BoundSockets result{.port = GetPort(resolved.front())};
  int error = 0;
  for (const sockaddr_storage& entry : resolved) {
    FileDescriptor bound =
        IsWildcard(entry) ? BindWildcard(result.port) : BindSocket(entry, result.port);
    error = bound.get() < 0 ? errno : 0;
    if (error == EADDRINUSE) return MakeAddressInUseError(address);
    if (error == 0) result.sockets.push_back(std::move(bound));
  }
  // Some may fail: a name can have an IPv6 address on a host without IPv6.
  if (result.sockets.empty()) return absl::ErrnoToStatus(error, "cannot listen on " + address);
  return result;
}

// Checks that both sockets of `path` fit sockaddr_un and would replace no other kind of file.
absl::Status CheckSocketPath(const std::string& path) {
  if (path.empty()) return InvalidArgument("cannot listen on \"unix:\": the path is missing");
  constexpr size_t kMaxPathBytes = sizeof(sockaddr_un::sun_path) - sizeof(kRegionSocketSuffix);
  if (path.size() > kMaxPathBytes) {
    return InvalidArgument("cannot listen on %s: the path is too long (%d bytes; at most %d)", path,
                           path.size(), kMaxPathBytes);
  }
  for (const std::string& name : {path, path + kRegionSocketSuffix}) {
    struct stat file{};
    if (lstat(name.c_str(), &file) == 0 && !S_ISSOCK(file.st_mode)) {
      return absl::AlreadyExistsError(
          absl::StrCat("cannot listen on ", name, ": it exists and is not a socket"));
    }
  }
  return absl::OkStatus();
}

// Removes the socket that an exited process left at `path`, if any.
absl::Status RemoveStaleSocket(const std::string& path, int type) {
  if (access(path.c_str(), F_OK) != 0) return absl::OkStatus();
  // Only ECONNREFUSED, which maps to UNAVAILABLE, proves that there is no listener.
  if (!absl::IsUnavailable(ConnectToUnixSocket(path, type).status())) {
    return MakeAddressInUseError(path);
  }
  unlink(path.c_str());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::BindAddress(const std::string& address,
                                                                bool allowed_beyond_loopback) {
  RETURN_IF_ERROR(CheckSingleAddress(address));
  auto endpoint = std::make_unique<Endpoint>();
  const std::optional<std::string> path = GetUnixSocketPath(address);
  if (!path) {
    ASSIGN_OR_RETURN(const auto resolved, ResolveTcpAddress(address, allowed_beyond_loopback));
    ASSIGN_OR_RETURN(BoundSockets bound, BindTcpAddresses(address, resolved));
    endpoint->bound_ = std::move(bound.sockets);
    endpoint->address_ = absl::StrCat(address.substr(0, address.rfind(':') + 1), ntohs(bound.port));
    return endpoint;
  }
  RETURN_IF_ERROR(CheckSocketPath(*path));
  // The lock file is never removed: two daemons could then lock two different files.
  const std::string lock = *path + kLockFileSuffix;
  endpoint->lock_ =
      FileDescriptor(open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (endpoint->lock_.get() < 0) return absl::ErrnoToStatus(errno, "cannot create " + lock);
  if (flock(endpoint->lock_.get(), LOCK_EX | LOCK_NB) != 0) return MakeAddressInUseError(address);
  RETURN_IF_ERROR(RemoveStaleSocket(*path, SOCK_STREAM));
  RETURN_IF_ERROR(RemoveStaleSocket(*path + kRegionSocketSuffix, SOCK_SEQPACKET));
  endpoint->address_ = address;
  endpoint->path_ = *path;
  return endpoint;
}

Endpoint::~Endpoint() {
  if (!is_unix()) return;
  for (const char* suffix : {"", kRegionSocketSuffix}) unlink((path_ + suffix).c_str());
}

absl::StatusOr<std::vector<FileDescriptor>> Endpoint::Listen(mode_t mode) {
  if (is_unix()) {
    ASSIGN_OR_RETURN(bound_.emplace_back(),
                     ListenOnUnixSocket(path_, SOCK_STREAM | SOCK_NONBLOCK, mode));
    return std::move(bound_);
  }
  for (const FileDescriptor& socket : bound_) {
    if (listen(socket.get(), SOMAXCONN) != 0) return MakeAddressInUseError(address_);
  }
  return std::move(bound_);
}

absl::StatusOr<FileDescriptor> Endpoint::ListenForRegions(mode_t mode) const {
  return ListenOnUnixSocket(path_ + kRegionSocketSuffix, SOCK_SEQPACKET | SOCK_NONBLOCK, mode);
}

absl::Status AddressChecker::Check(const std::string& address, bool allowed_beyond_loopback) {
  RETURN_IF_ERROR(CheckSingleAddress(address));
  if (const std::optional<std::string> path = GetUnixSocketPath(address))
    return CheckUnixPath(*path);
  ASSIGN_OR_RETURN(const auto resolved, ResolveTcpAddress(address, allowed_beyond_loopback));
  for (const sockaddr_storage& entry : resolved) {
    const auto conflicts = [&](const sockaddr_storage& earlier) {
      return GetPort(entry) != 0 && GetPort(entry) == GetPort(earlier) &&
             (IsWildcard(entry) || IsWildcard(earlier) || IsSameAddress(entry, earlier));
    };
    if (std::ranges::any_of(tcp_addresses_, conflicts)) return MakeAddressInUseError(address);
  }
  tcp_addresses_.append_range(resolved);
  // A socket that is bound with SO_REUSEADDR but not listening blocks no other process.
  const absl::Status status = BindTcpAddresses(address, resolved).status();
  return absl::IsAlreadyExists(status) ? absl::OkStatus() : status;
}

absl::Status AddressChecker::CheckUnixPath(const std::string& path) {
  RETURN_IF_ERROR(CheckSocketPath(path));
  const std::string lock = path + kLockFileSuffix;
  const std::filesystem::path absolute = std::filesystem::absolute(path);
  const std::filesystem::path directory = absolute.parent_path() / ".";
  const FileDescriptor existing_lock(open(lock.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  if ((existing_lock.get() < 0 && errno != ENOENT) ||
      faccessat(AT_FDCWD, directory.c_str(), W_OK | X_OK, AT_EACCESS) != 0) {
    return absl::ErrnoToStatus(errno, "cannot create " + lock);
  }
  const bool is_new =
      unix_paths_.insert(std::filesystem::canonical(directory) / absolute.filename()).second;
  return is_new ? absl::OkStatus() : MakeAddressInUseError(path);
}

}  // namespace parityd
