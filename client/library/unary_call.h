#pragma once

#include <type_traits>

#include "client/library/rpc_attempt.h"
#include "common/status_macros.h"
#include "parityd/v1/parityd.grpc.pb.h"

namespace parityd::internal {

// Makes a blocking RPC that carries no shards.
template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> CallUnaryMethod(Connections& connections,
                                         grpc::Status (Stub::*method)(grpc::ClientContext*,
                                                                      const Request&, Response*),
                                         const Request& request, const CallOptions& options,
                                         bool retry_if_unreachable = true) {
  using enum Connections::Purpose;
  Response response;
  RETURN_IF_ERROR(CallWithRetries(
      connections, options, std::is_same_v<Stub, v1::InfoService::Stub> ? kControlPlane : kCoding,
      retry_if_unreachable ? connections.options().connect_timeout : absl::ZeroDuration(),
      [&](RpcAttempt& attempt) {
        return (Stub(attempt.connection->channel).*method)(&attempt.context, request, &response);
      }));
  return response;
}

}  // namespace parityd::internal
