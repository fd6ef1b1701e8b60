// Channels and health checks that do not use the client library.
#pragma once

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "common/rpc/completion.h"
#include "common/rpc/grpc_workarounds.h"
#include "common/rpc/protocol.h"

namespace parityd::testing {

// Returns a channel with its own connection.
inline std::shared_ptr<grpc::Channel> OpenStockChannel(
    const std::string& address, const std::shared_ptr<grpc::ChannelCredentials>& credentials =
                                    grpc::InsecureChannelCredentials()) {
  PrepareGrpc();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

// Returns whether grpc.health.v1 reports SERVING for the service `name`.
inline absl::StatusOr<bool> ProbeHealth(const std::shared_ptr<grpc::Channel>& channel,
                                        const std::string& name = "") {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Minutes(1)));
  const grpc::Slice request(std::string{'\x0a', static_cast<char>(name.size())} + name);
  grpc::CompletionQueue queue;
  grpc::ByteBuffer reply;
  grpc::Status status;
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(
      &context, "/grpc.health.v1.Health/Check", grpc::ByteBuffer(&request, 1), &queue);
  call->StartCall();
  call->Finish(&reply, &status, MakeCompletionTag([&](bool) { queue.Shutdown(); }));
  RunCompletions(queue);
  grpc::Slice reply_bytes;
  if (status.ok()) status = reply.DumpToSingleSlice(&reply_bytes);
  if (!status.ok()) return FromGrpcStatus(status);
  return std::string(reply_bytes.begin(), reply_bytes.end()) == "\x08\x01";
}

}  // namespace parityd::testing
