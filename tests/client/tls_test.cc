// The client side of TLS, against a stock gRPC server.
#include <gmock/gmock.h>
#include <grpcpp/server_builder.h>
#include <gtest/gtest.h>

#include <fstream>

#include "absl/strings/str_format.h"
#include "parityd/v1/parityd.grpc.pb.h"
#include "tests/support/test_daemon.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class TlsTest : public ::testing::Test {
 protected:
  // Self-signed, so that it is its own CA file.
  struct Identity {
    std::string cert;
    std::string key;
  };

  Identity IssueCertificate(const std::string& name,
                            const char* subject_alt_name = "DNS:localhost") const {
    const std::string stem = directory_.path() + "/" + name;
    // NOLINTNEXTLINE(bugprone-command-processor)
    EXPECT_EQ(0, std::system(absl::StrFormat(
                                 "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
                                 "-nodes -subj /CN=%1$s -addext subjectAltName=%2$s "
                                 "-out '%3$s.crt' -keyout '%3$s.key' 2>/dev/null",
                                 name, subject_alt_name, stem)
                                 .c_str()));
    return {stem + ".crt", stem + ".key"};
  }

  void Serve(const Identity& server_identity, const std::optional<Identity>& client = {}) {
    const auto read = [](const std::string& path) {
      return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
    };
    grpc::SslServerCredentialsOptions tls(
        client ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
               : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
    tls.pem_key_cert_pairs = {{read(server_identity.key), read(server_identity.cert)}};
    if (client) tls.pem_root_certs = read(client->cert);
    Serve(grpc::SslServerCredentials(tls));
  }

  void Serve(const std::shared_ptr<grpc::ServerCredentials>& credentials) {
    server_.reset();
    service_.emplace();
    server_ = grpc::ServerBuilder()
                  .AddListeningPort(GetAddress("127.0.0.1"), credentials, &port_)
                  .RegisterService(&*service_)
                  .BuildAndStart();
  }

  std::string GetAddress(const std::string& host) const {
    return host + ":" + std::to_string(port_);
  }

  std::string TryConnect(const TlsOptions& tls, const std::string& host = "localhost") const {
    return Client::Connect({.address = GetAddress(host), .connections = 1, .tls = tls})
        .status()
        .ToString();
  }

  const TemporaryDirectory directory_;
  const Identity daemon_ = IssueCertificate("daemon");
  const Identity node_ = IssueCertificate("node");
  const Identity untrusted_ = IssueCertificate("untrusted");

 private:
  struct Service final : v1::InfoService::Service {
    grpc::Status ListCodes(grpc::ServerContext*, const v1::ListCodesRequest*,
                           v1::ListCodesResponse*) override {
      return grpc::Status::OK;
    }
    grpc::Status GetHealth(grpc::ServerContext*, const v1::GetHealthRequest*,
                           v1::GetHealthResponse*) override {
      return grpc::Status::OK;
    }
  };

  int port_ = 0;
  std::optional<Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

TEST_F(TlsTest, RequiresTrustedCertificateForHost) {
  Serve(daemon_);
  EXPECT_EQ(TryConnect({daemon_.cert}), "OK");
  EXPECT_EQ(TryConnect({.ca_file = daemon_.cert, .server_name = "localhost"}, "127.0.0.1"), "OK");
  EXPECT_THAT(TryConnect({daemon_.cert}, "127.0.0.1"), HasSubstr("does not match the host"));
  EXPECT_THAT(TryConnect({.ca_file = daemon_.cert, .server_name = "other"}),
              HasSubstr("does not match the host"));
  EXPECT_THAT(TryConnect({untrusted_.cert}), HasSubstr("not signed by the CA"));
  EXPECT_THAT(TryConnect({.server_name = "localhost"}), HasSubstr("UNAVAILABLE"));
  EXPECT_THAT(TryConnect({}), HasSubstr("may require TLS"));
}

TEST_F(TlsTest, VerifiesEachListedHostName) {
  const Identity by_address = IssueCertificate("address", "IP:127.0.0.1");
  Serve(by_address);
  EXPECT_EQ(TryConnect({by_address.cert}, GetAddress("127.0.0.1") + ",127.0.0.1"), "OK");
  EXPECT_THAT(TryConnect({by_address.cert}, GetAddress("localhost") + ",localhost"),
              HasSubstr("does not match the host"));
}

TEST_F(TlsTest, RejectsPlaintextDaemon) {
  Serve(grpc::InsecureServerCredentials());
  EXPECT_THAT(TryConnect({daemon_.cert}), HasSubstr("may not serve TLS"));
}

TEST_F(TlsTest, SendsClientCertificate) {
  Serve(daemon_, node_);
  EXPECT_EQ(TryConnect({daemon_.cert, node_.cert, node_.key}), "OK");
  EXPECT_THAT(TryConnect({daemon_.cert}), HasSubstr("client certificate"));
  EXPECT_THAT(TryConnect({daemon_.cert, untrusted_.cert, untrusted_.key}),
              HasSubstr("client certificate"));
  EXPECT_THAT(TryConnect({daemon_.cert, node_.cert, untrusted_.key}),
              HasSubstr("key does not match"));
}

TEST_F(TlsTest, ErrorContainsPathOfUnusableFile) {
  const auto is_invalid_with = [](const std::string& text) {
    return AllOf(HasSubstr("INVALID_ARGUMENT"), HasSubstr(text));
  };
  Serve(daemon_);
  EXPECT_THAT(TryConnect({directory_.path() + "/none"}), is_invalid_with("/none: No such file"));
  EXPECT_THAT(TryConnect({directory_.path()}), is_invalid_with(directory_.path()));
  EXPECT_THAT(TryConnect({daemon_.key}), is_invalid_with(daemon_.key));
  EXPECT_THAT(TryConnect({daemon_.cert, node_.cert, node_.cert}), is_invalid_with("PRIVATE KEY"));
  EXPECT_THAT(TryConnect({daemon_.cert, node_.cert}), is_invalid_with("both or neither"));
}

TEST_F(TlsTest, ReloadsRenewedFiles) {
  Serve(daemon_, node_);
  const auto client = Client::Connect({.address = GetAddress("localhost"),
                                       .tls = {daemon_.cert, node_.cert, node_.key}})
                          .value();
  Serve(IssueCertificate("daemon"), IssueCertificate("node"));
  EXPECT_TRUE(WaitUntil([&] { return client->GetHealth().ok(); }));
}

}  // namespace
}  // namespace parityd::testing
