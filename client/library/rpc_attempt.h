// One attempt of an RPC, and the retry policy.
#pragma once

#include <grpcpp/client_context.h>

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "client/library/connections.h"

namespace parityd::internal {

// One attempt of an RPC, with the caller's deadline, stop token and priority.
class RpcAttempt {
 public:
  RpcAttempt(Connections& connections, absl::Time deadline, const CallOptions& options,
             Connections::Purpose purpose = Connections::Purpose::kCoding);

  // After the RPC has finished: whether `status` came from the daemon rather than from gRPC.
  bool HasServerStatus(const grpc::Status& status) const;
  // Maps every transport failure to UNAVAILABLE, and attaches the daemon's structured reason.
  absl::Status TranslateStatus(const grpc::Status& status) const;

  const std::shared_ptr<Connections::Connection> connection;
  grpc::ClientContext context;

 private:
  const ClientOptions& client_;
  const std::stop_token stop_;
  std::stop_callback<std::function<void()>> on_stop_;
};

// Retries an UNAVAILABLE RPC until its deadline while the daemon reports that it is busy, but only
// for `connect_timeout` while the daemon is unreachable or at its connection limit.
class Backoff {
 public:
  Backoff(absl::Time deadline, absl::Duration connect_timeout)
      : deadline_(deadline), connect_timeout_(connect_timeout) {}

  // Returns nullopt if the RPC must not be retried. Pass OK for a partly rejected batch.
  std::optional<absl::Duration> GetRetryDelay(const RpcAttempt& attempt,
                                              const grpc::Status& status);
  void Reset() { retry_count_ = 0; }

 private:
  absl::Time deadline_;
  absl::Duration connect_timeout_;
  absl::Time unreachable_since_ = absl::InfiniteFuture();
  int retry_count_ = 0;
};

void SleepUnlessStopped(absl::Duration delay, const std::stop_token& stop);

// Runs the blocking RPC `call`, and retries it as Backoff allows.
absl::Status CallWithRetries(Connections& connections, const CallOptions& options,
                             Connections::Purpose purpose, absl::Duration connect_timeout,
                             absl::FunctionRef<grpc::Status(RpcAttempt&)> call);

}  // namespace parityd::internal
