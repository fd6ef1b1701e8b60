#pragma once

#include <grpcpp/security/credentials.h>

#include <memory>

#include "absl/status/statusor.h"
#include "parityd/client.h"

namespace parityd::internal {

bool UsesTls(const ClientOptions& options);

// Plaintext, or TLS that reloads its files. INVALID_ARGUMENT, with the path, for an unusable file.
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> MakeCredentials(
    const ClientOptions& options);

}  // namespace parityd::internal
