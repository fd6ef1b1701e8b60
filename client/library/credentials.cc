#include "client/library/credentials.h"

#include <grpcpp/security/tls_credentials_options.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "absl/strings/match.h"
#include "common/rpc/address.h"
#include "common/status_macros.h"

namespace parityd::internal {
namespace {

namespace tls = grpc::experimental;

constexpr unsigned kReloadIntervalSeconds = 1;

// gRPC would only log an unusable file, and then fail every handshake without a cause.
absl::Status CheckPemFile(const std::string& path, const char* role, const std::string& label) {
  if (path.empty()) return absl::OkStatus();
  const std::ifstream file(path);
  if (!file) {
    return InvalidArgument("cannot read the TLS %s %s: %s", role, path,
                           std::generic_category().message(errno));
  }
  const std::string text = (std::ostringstream() << file.rdbuf()).str();
  if (!absl::StrContains(text, label + "-----") || absl::StrContains(text, "ENCRYPTED")) {
    return InvalidArgument("the TLS %s %s contains no unencrypted %s in PEM format", role, path,
                           label);
  }
  return absl::OkStatus();
}

// A template, because current gRPC deprecates the only API that 1.51 has.
template <typename Options>
void WatchFiles(const TlsOptions& files, Options& options) {
  const bool roots = !files.ca_file.empty();
  const bool identity = !files.cert_file.empty();
  if (!roots && !identity) return;
  const auto watcher = std::make_shared<tls::FileWatcherCertificateProvider>(
      files.key_file, files.cert_file, files.ca_file, kReloadIntervalSeconds);
  if constexpr (requires { options.set_root_certificate_provider(watcher); }) {
    if (roots) options.set_root_certificate_provider(watcher);
    if (identity) options.set_identity_certificate_provider(watcher);
  } else {
    options.set_certificate_provider(watcher);
    if (roots) options.watch_root_certs();
    if (identity) options.watch_identity_key_cert_pairs();
  }
}

}  // namespace

bool UsesTls(const ClientOptions& options) {
  const auto& [ca_file, cert_file, key_file, server_name] = options.tls;
  return !GetUnixSocketPath(options.address) &&
         !(ca_file.empty() && cert_file.empty() && key_file.empty() && server_name.empty());
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> MakeCredentials(
    const ClientOptions& options) {
  if (!UsesTls(options)) return grpc::InsecureChannelCredentials();
  const TlsOptions& files = options.tls;
  if (files.cert_file.empty() != files.key_file.empty()) {
    return InvalidArgument(
        "tls.cert_file is \"%s\" and tls.key_file is \"%s\"; expected both or neither",
        files.cert_file, files.key_file);
  }
  RETURN_IF_ERROR(CheckPemFile(files.ca_file, "CA file", "CERTIFICATE"));
  RETURN_IF_ERROR(CheckPemFile(files.cert_file, "certificate", "CERTIFICATE"));
  RETURN_IF_ERROR(CheckPemFile(files.key_file, "key", "PRIVATE KEY"));
  tls::TlsChannelCredentialsOptions settings;
  settings.set_certificate_verifier(std::make_shared<tls::HostNameCertificateVerifier>());
  WatchFiles(files, settings);
  return tls::TlsCredentials(settings);
}

}  // namespace parityd::internal
