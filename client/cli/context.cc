#include "client/cli/context.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/environment.h"

namespace parityd::cli {
namespace {

struct Setting {
  const char* flag;
  const char* variable;
  const char* help;
  std::string* value;
};

// The TLS variables do not start with PARITYD_, because those name the daemon's own files.
std::vector<Setting> ListSettings(ClientOptions& client) {
  TlsOptions& tls = client.tls;
  return {
      {"--server", "PARITYD_SERVER",
       "HOST:PORT or unix:PATH; default: the service's socket, then 127.0.0.1:7316",
       &client.address},
      {"--tls-ca", "PARITYCTL_TLS_CA", "Use TLS and trust the CAs in this PEM file", &tls.ca_file},
      {"--tls-cert", "PARITYCTL_TLS_CERT", "Client certificate for mutual TLS", &tls.cert_file},
      {"--tls-key", "PARITYCTL_TLS_KEY", "Private key for --tls-cert", &tls.key_file},
      {"--tls-server-name", "PARITYCTL_TLS_SERVER_NAME",
       "Expected name in the daemon's certificate, if not HOST", &tls.server_name},
  };
}

}  // namespace

Context Context::FromEnvironment() {
  Context context;
  for (const Setting& setting : ListSettings(context.client)) {
    const std::string text = GetEnvironmentVariable(setting.variable);
    const absl::string_view value = absl::StripAsciiWhitespace(text);
    if (!value.empty()) *setting.value = std::string(value);
  }
  return context;
}

std::vector<Flag> Context::Flags() {
  std::vector<Flag> flags = {{"--json", "Print JSON", &json}};
  for (const Setting& setting : ListSettings(client)) {
    flags.push_back({setting.flag, absl::StrCat(setting.help, " ($", setting.variable, ")"),
                     Trimmed{setting.value}});
  }
  return flags;
}

absl::Status Context::CheckUsage() const {
  if (client.tls.cert_file.empty() != client.tls.key_file.empty()) {
    return absl::InvalidArgumentError("--tls-cert and --tls-key must be set together");
  }
  return absl::OkStatus();
}

}  // namespace parityd::cli
