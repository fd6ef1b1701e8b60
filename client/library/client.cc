// Client::Connect, and the RPCs that carry no shards.
#include <utility>

#include "client/library/client_resources.h"
#include "client/library/code_proto.h"
#include "client/library/credentials.h"
#include "client/library/default_address.h"
#include "client/library/unary_call.h"
#include "common/rpc/completion.h"
#include "common/rpc/grpc_workarounds.h"
#include "common/status_macros.h"

namespace parityd {

using internal::CallUnaryMethod;

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(const ClientOptions& options) {
  if (options.address.empty()) return internal::ConnectToDefaultAddress(options);
  if (options.connections < 1) {
    return InvalidArgument("connections is %d; expected at least 1", options.connections);
  }
  PrepareGrpc();
  ASSIGN_OR_RETURN(const auto targets, internal::Targets::FromOptions(options));
  ASSIGN_OR_RETURN(const auto credentials, internal::MakeCredentials(options));
  auto state = std::make_unique<State>(options, targets, credentials);
  const absl::Time deadline = absl::Now() + options.connect_timeout;
  state->connections.WaitForAnyTarget(deadline);
  // A missing daemon is reported immediately, but a full one may close a new connection early.
  constexpr int kMaxAttempts = 5;
  absl::StatusOr<v1::ListCodesResponse> codes = absl::UnavailableError("");
  for (int i = 0; i < kMaxAttempts && absl::IsUnavailable(codes.status()); ++i) {
    codes = CallUnaryMethod(state->connections, &v1::InfoService::Stub::ListCodes, {},
                            {.timeout = deadline - absl::Now()}, /*retry_if_unreachable=*/false);
  }
  if (absl::IsDeadlineExceeded(codes.status())) {
    return absl::UnavailableError(
        absl::StrFormat("cannot reach the daemon at %s: no response in %s", options.address,
                        absl::FormatDuration(options.connect_timeout)));
  }
  ASSIGN_OR_RETURN(state->codes, std::move(codes));
  return std::unique_ptr<Client>(new Client(std::move(state)));
}

Client::Client(std::unique_ptr<State> state) : state_(std::move(state)) {}
Client::~Client() = default;

absl::StatusOr<std::vector<uint32_t>> Client::ChooseShards(const Code& code,
                                                           std::span<const uint32_t> available,
                                                           std::span<const uint32_t> wanted,
                                                           const CallOptions& options) {
  v1::ChooseShardsRequest request;
  *request.mutable_code() = internal::ToProto(code);
  request.mutable_available()->Assign(available.begin(), available.end());
  request.mutable_wanted()->Assign(wanted.begin(), wanted.end());
  ASSIGN_OR_RETURN(const auto response,
                   CallUnaryMethod(state_->connections, &v1::CoderService::Stub::ChooseShards,
                                   request, options));
  return std::vector<uint32_t>(response.read().begin(), response.read().end());
}

absl::Status Client::CheckCode(const Code& code, const CallOptions& options) {
  return ChooseShards(code, {}, {}, options).status();
}

absl::StatusOr<std::unique_ptr<SharedBuffer>> Client::AllocateShared(size_t bytes) {
  const absl::Duration timeout = absl::Minutes(2);
  absl::StatusOr<internal::MappedRegion> memory = state_->AllocateRegion(bytes, timeout);
  if (!memory.ok() && state_->pool.ReleaseUnusedRegions()) {
    memory = state_->AllocateRegion(bytes, timeout);
  }
  RETURN_IF_ERROR(memory.status());
  return state_->buffers->Register(*std::move(memory));
}

void Client::PingAsync(const CallOptions& options, Callback<absl::Status> done) {
  struct Ping {
    std::shared_ptr<grpc::CompletionQueue> queue;
    internal::RpcAttempt attempt;
    grpc::ByteBuffer response;
    grpc::Status status;
  };
  std::unique_ptr<Ping> ping(
      new Ping{state_->completion_threads.AcquireQueue(),
               {state_->connections, absl::Now() + options.timeout, options}});
  Ping& sent = *ping;
  const auto call = sent.attempt.connection->stub.PrepareUnaryCall(
      &sent.attempt.context, "/parityd.v1.CoderService/EncodeBatch",
      wire::Outgoing(wire::Nesting::kWrapped).Finish(), sent.queue.get());
  call->StartCall();
  call->Finish(&sent.response, &sent.status,
               MakeCompletionTag([ping = std::move(ping), done = std::move(done)](bool) {
                 done(ping->attempt.TranslateStatus(ping->status));
               }));
}

const std::string& Client::address() const { return state_->connections.options().address; }

const v1::ListCodesResponse& Client::codes() const { return state_->codes; }

absl::StatusOr<v1::GetHealthResponse> Client::GetHealth(const CallOptions& options) {
  return CallUnaryMethod(state_->connections, &v1::InfoService::Stub::GetHealth, {}, options);
}

absl::StatusOr<v1::ListDevicesResponse> Client::ListDevices(const CallOptions& options) {
  return CallUnaryMethod(state_->connections, &v1::InfoService::Stub::ListDevices, {}, options);
}

absl::StatusOr<v1::GetStatsResponse> Client::GetStats(const CallOptions& options) {
  return CallUnaryMethod(state_->connections, &v1::InfoService::Stub::GetStats, {}, options);
}

}  // namespace parityd
