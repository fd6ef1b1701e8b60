#pragma once

#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"

namespace grpc {
class ServerCredentials;
}

namespace parityd {

// Paths of PEM files, which are reloaded when they change. They apply to TCP addresses.
struct TlsFiles {
  // INVALID_ARGUMENT if a path is set without the others that it requires.
  absl::Status CheckComplete() const;

  std::string cert_file;  // With `key_file`, enables TLS.
  std::string key_file;
  std::string client_ca_file;  // If set, clients need a certificate signed by one of its CAs.
};

// Credentials for TCP connections, reloaded when their files change.
//
// gRPC's file watcher fails all handshakes while the key and certificate do not match, as during a
// renewal. It therefore watches in-memory copies, which are updated only from a valid set.
class Tls {
 public:
  // With no files, connections are unencrypted.
  static absl::StatusOr<std::unique_ptr<Tls>> Create(const TlsFiles& files);
  // Validates the files as Create does. Requires `files.cert_file`.
  static absl::Status CheckFiles(const TlsFiles& files);

  const std::shared_ptr<grpc::ServerCredentials>& credentials() const { return credentials_; }

 private:
  absl::Status Load();
  void Reload();

  TlsFiles files_;
  std::string identity_;  // The certificates, then the key.
  std::string client_cas_;
  FileDescriptor identity_copy_;
  FileDescriptor client_cas_copy_;
  int load_count_ = 0;
  absl::Status last_reload_status_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::jthread reloader_;
};

}  // namespace parityd
