#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"

namespace parityd {

inline constexpr char kRegionSocketSuffix[] = ".shm";

// An exclusively held listen address. It is bound before the devices are opened, so that errors are
// reported early, and accepts connections only when the daemon is ready.
class Endpoint {
 public:
  // `address` is HOST:PORT or unix:PATH.
  static absl::StatusOr<std::unique_ptr<Endpoint>> BindAddress(const std::string& address,
                                                               bool allowed_beyond_loopback);
  ~Endpoint();

  // Port 0 is replaced by the assigned port.
  const std::string& address() const { return address_; }
  bool is_unix() const { return !path_.empty(); }

  // Call each at most once. The sockets are non-blocking. `mode` and regions apply only to Unix
  // sockets.
  absl::StatusOr<std::vector<FileDescriptor>> Listen(mode_t mode);
  absl::StatusOr<FileDescriptor> ListenForRegions(mode_t mode) const;

 private:
  std::string address_;
  std::vector<FileDescriptor> bound_;  // One for each resolved address.
  std::string path_;
  FileDescriptor lock_;
};

// Reports the errors that Endpoint would, without creating or removing files or listening. An
// address that another process uses passes.
class AddressChecker {
 public:
  // Also fails if `address` conflicts with that of an earlier call.
  absl::Status Check(const std::string& address, bool allowed_beyond_loopback);

 private:
  absl::Status CheckUnixPath(const std::string& path);

  std::set<std::string> unix_paths_;
  std::vector<sockaddr_storage> tcp_addresses_;
};

}  // namespace parityd
