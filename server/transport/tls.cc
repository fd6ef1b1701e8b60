#include "server/transport/tls.h"

#include <fcntl.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "common/read_file.h"
#include "common/status_macros.h"
#include "common/ticker.h"

namespace parityd {
namespace {

constexpr int kReloadSeconds = 1;

template <typename Object>
using Owned = std::shared_ptr<Object>;

Owned<BIO> OpenMemoryBio(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// Returns the first certificate. Fails if any certificate is truncated.
absl::StatusOr<Owned<X509>> ParseCertificates(const std::string& pem, const std::string& path) {
  const Owned<BIO> reader = OpenMemoryBio(pem);
  Owned<X509> first;
  ERR_clear_error();
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr)) {
    const Owned<X509> owned(next, X509_free);
    if (!first) first = owned;
  }
  if (first && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE) return first;
  return InvalidArgument("%s does not contain complete PEM certificates", path);
}

absl::Status CheckIdentity(const std::string& chain, const std::string& key,
                           const TlsFiles& files) {
  ASSIGN_OR_RETURN(const Owned<X509> certificate, ParseCertificates(chain, files.cert_file));
  char no_password[] = "";  // Null would prompt on the terminal.
  const Owned<EVP_PKEY> parsed(
      PEM_read_bio_PrivateKey(OpenMemoryBio(key).get(), nullptr, nullptr, no_password),
      EVP_PKEY_free);
  if (!parsed) {
    return InvalidArgument("%s does not contain a complete, unencrypted PEM private key",
                           files.key_file);
  }
  if (X509_check_private_key(certificate.get(), parsed.get()) != 1) {
    return InvalidArgument("%s is not the key of the first certificate in %s", files.key_file,
                           files.cert_file);
  }
  const Owned<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (SSL_CTX_use_certificate(context.get(), certificate.get()) != 1) {
    return InvalidArgument("OpenSSL rejects the certificate in %s; its key may be too weak",
                           files.cert_file);
  }
  return absl::OkStatus();
}

// Atomically replaces the file behind `copy`. gRPC reads the key and the certificates separately
// and retries if the modification time changed in between, so each `version` gets a distinct time.
absl::Status PublishCopy(const std::string& text, int version, FileDescriptor& copy) {
  FileDescriptor file(memfd_create("parityd-tls", MFD_CLOEXEC));
  const timespec times[2] = {{.tv_sec = version}, {.tv_sec = version}};
  if (write(file.get(), text.data(), text.size()) != std::ssize(text) ||
      futimens(file.get(), times) != 0 ||
      (copy.get() >= 0 && dup3(file.get(), copy.get(), O_CLOEXEC) < 0)) {
    return absl::ErrnoToStatus(errno, "cannot copy the TLS files");
  }
  if (copy.get() < 0) copy = std::move(file);
  return absl::OkStatus();
}

std::string GetProcPath(const FileDescriptor& copy) {
  return copy.get() < 0 ? "" : absl::StrCat("/proc/self/fd/", copy.get());
}

// Current gRPC has new names for these calls, which 1.51 lacks.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
std::shared_ptr<grpc::ServerCredentials> MakeWatchingCredentials(
    const std::string& identity_path, const std::string& client_ca_path) {
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          identity_path, identity_path, client_ca_path, kReloadSeconds));
  options.watch_identity_key_cert_pairs();
  if (!client_ca_path.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}
#pragma GCC diagnostic pop

}  // namespace

absl::Status TlsFiles::CheckComplete() const {
  if (cert_file.empty() != key_file.empty())
    return InvalidArgument("--tls-cert and --tls-key must be set together");
  if (cert_file.empty() && !client_ca_file.empty())
    return InvalidArgument("--tls-client-ca requires --tls-cert and --tls-key");
  return absl::OkStatus();
}

absl::Status Tls::CheckFiles(const TlsFiles& files) {
  Tls tls;
  tls.files_ = files;
  return tls.Load();
}

absl::StatusOr<std::unique_ptr<Tls>> Tls::Create(const TlsFiles& files) {
  RETURN_IF_ERROR(files.CheckComplete());
  auto self = std::make_unique<Tls>();
  if (files.cert_file.empty()) {
    self->credentials_ = grpc::InsecureServerCredentials();
    return self;
  }
  self->files_ = files;
  RETURN_IF_ERROR(self->Load());
  RETURN_IF_ERROR(
      ReadFileToString(GetProcPath(self->identity_copy_)).status());  // /proc may not be mounted.
  self->credentials_ = MakeWatchingCredentials(GetProcPath(self->identity_copy_),
                                               GetProcPath(self->client_cas_copy_));
  self->reloader_ = StartTicker(absl::Seconds(kReloadSeconds), [&tls = *self] { tls.Reload(); });
  return self;
}

absl::Status Tls::Load() {
  ASSIGN_OR_RETURN(const std::string chain, ReadFileToString(files_.cert_file));
  ASSIGN_OR_RETURN(const std::string key, ReadFileToString(files_.key_file));
  std::string client_cas;
  const bool is_mutual = !files_.client_ca_file.empty();
  if (is_mutual) {
    ASSIGN_OR_RETURN(client_cas, ReadFileToString(files_.client_ca_file));
  }
  // The chain comes first, because the key file may contain certificates too.
  std::string identity = absl::StrCat(chain, "\n", key);
  if (identity == identity_ && client_cas == client_cas_) return absl::OkStatus();

  RETURN_IF_ERROR(CheckIdentity(chain, key, files_));
  if (is_mutual) {
    RETURN_IF_ERROR(ParseCertificates(client_cas, files_.client_ca_file).status());
    RETURN_IF_ERROR(PublishCopy(client_cas, load_count_ + 1, client_cas_copy_));
  }
  RETURN_IF_ERROR(PublishCopy(identity, load_count_ + 1, identity_copy_));
  identity_ = std::move(identity);
  client_cas_ = std::move(client_cas);
  if (++load_count_ > 1) spdlog::info("reloaded the TLS files");
  return absl::OkStatus();
}

void Tls::Reload() {
  const absl::Status status = Load();
  if (!status.ok() && status != last_reload_status_) {
    spdlog::warn("keeping the previous TLS files: {}", std::string(status.message()));
  }
  last_reload_status_ = status;
}

}  // namespace parityd
