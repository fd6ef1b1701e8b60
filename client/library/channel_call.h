// RPCs to daemon services that Client does not wrap.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>

#include "absl/functional/function_ref.h"
#include "parityd/client.h"

namespace parityd {

using ChannelCall =
    absl::FunctionRef<grpc::Status(const std::shared_ptr<grpc::Channel>&, grpc::ClientContext&)>;

// Runs `call` on a new channel, and retries it while the daemon reports that it is busy.
absl::Status CallOnNewChannel(ClientOptions options, absl::Duration timeout, ChannelCall call);

}  // namespace parityd
