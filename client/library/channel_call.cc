#include "client/library/channel_call.h"

#include "absl/time/clock.h"
#include "client/library/completion_threads.h"
#include "client/library/credentials.h"
#include "client/library/rpc_attempt.h"
#include "common/rpc/grpc_workarounds.h"
#include "common/status_macros.h"

namespace parityd {

absl::Status CallOnNewChannel(ClientOptions options, absl::Duration timeout, ChannelCall call) {
  using namespace internal;
  PrepareGrpc();
  options.connections = 1;
  if (options.address.empty()) options.address = FindDefaultAddress();
  ASSIGN_OR_RETURN(const Targets targets, Targets::FromOptions(options));
  ASSIGN_OR_RETURN(const auto credentials, MakeCredentials(options));
  Connections connections(options, targets, credentials);
  const CompletionThreads poller(1);  // Channels connect only while a thread polls.
  connections.WaitForAnyTarget(absl::Now() + std::min(timeout, options.connect_timeout));
  return CallWithRetries(connections, {.timeout = timeout}, Connections::Purpose::kControlPlane,
                         options.connect_timeout, [&](RpcAttempt& attempt) {
                           return call(attempt.connection->channel, attempt.context);
                         });
}

}  // namespace parityd
