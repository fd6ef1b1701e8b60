#include "client/library/rpc_attempt.h"

#include <algorithm>

#include "absl/random/random.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "client/library/credentials.h"
#include "common/error_reason.h"
#include "common/rpc/address.h"
#include "common/rpc/protocol.h"

namespace parityd::internal {
namespace {

// gRPC reports a failed handshake only as message text, and omits the cause if the daemon rejected
// it.
const char* GetTlsHint(const ClientOptions& client, const std::string& message) {
  const auto contains = [&](const char* text) { return absl::StrContains(message, text); };
  if (GetUnixSocketPath(client.address) || !contains("last error") || contains("refused"))
    return "";
  if (!UsesTls(client))
    return contains("closed") || contains("reset") ? " (the daemon may require TLS)" : "";
  if (contains("Hostname Verification")) {
    return " (TLS: the daemon's certificate does not match the host or server_name)";
  }
  if (contains("certificate verify failed") || contains("CERTIFICATE_VERIFY_FAILED")) {
    return " (TLS: the daemon's certificate has expired or is not signed by the CA)";
  }
  if (contains("create security handshaker")) {
    return " (TLS: a PEM file is malformed, or the key does not match the certificate)";
  }
  return " (the daemon may not serve TLS, or may require another client certificate)";
}

std::optional<std::string> FindTrailingMetadata(const grpc::ClientContext& context,
                                                const char* key) {
  const auto& metadata = context.GetServerTrailingMetadata();
  const auto entry = metadata.find(key);
  if (entry == metadata.end()) return std::nullopt;
  return std::string(entry->second.begin(), entry->second.end());
}

}  // namespace

RpcAttempt::RpcAttempt(Connections& connections, absl::Time deadline, const CallOptions& options,
                       Connections::Purpose purpose)
    : connection(connections.AcquireConnection(purpose)),
      client_(connections.options()),
      stop_(options.stop),
      on_stop_(stop_, [this] { context.TryCancel(); }) {
  context.set_deadline(absl::ToChronoTime(deadline));
  context.AddMetadata(kClientHeader, connections.client_id());
  if (options.priority == Priority::kBackground) {
    context.AddMetadata(kPriorityHeader, kBackgroundPriority);
  }
}

bool RpcAttempt::HasServerStatus(const grpc::Status& status) const {
  return status.ok() || context.GetServerTrailingMetadata().contains(kAnsweredMetadataKey);
}

absl::Status RpcAttempt::TranslateStatus(const grpc::Status& status) const {
  if (status.ok()) return absl::OkStatus();
  const grpc::StatusCode code = status.error_code();
  // Under memory pressure the daemon's gRPC resets streams at random, with ENHANCE_YOUR_CALM.
  const bool is_load_shedding =
      code == grpc::RESOURCE_EXHAUSTED && absl::StrContains(status.error_message(), "RST_STREAM");
  // A stopping daemon cancels RPCs that it has not started, and a broken stream has various codes.
  const bool is_transport_error = is_load_shedding || code == grpc::UNAVAILABLE ||
                                  code == grpc::UNKNOWN || code == grpc::INTERNAL ||
                                  (code == grpc::CANCELLED && !stop_.stop_requested());
  const std::string reason = FindTrailingMetadata(context, kReasonMetadataKey).value_or("");
  if (!is_transport_error || HasServerStatus(status) || !reason.empty()) {
    return AttachReason(FromGrpcStatus(status), reason);
  }
  return absl::UnavailableError(absl::StrCat("cannot reach the daemon at ", client_.address, ": ",
                                             status.error_message(),
                                             GetTlsHint(client_, status.error_message())));
}

std::optional<absl::Duration> Backoff::GetRetryDelay(const RpcAttempt& attempt,
                                                     const grpc::Status& status) {
  const absl::Status error = attempt.TranslateStatus(status);
  if (!error.ok() && !absl::IsUnavailable(error)) return std::nullopt;
  const absl::Time now = absl::Now();
  const bool is_reachable =
      attempt.HasServerStatus(status) && GetReason(error) != kConnectionLimitReason;
  unreachable_since_ = is_reachable ? absl::InfiniteFuture() : std::min(unreachable_since_, now);

  int min_delay_ms = 10;
  if (const auto hint = FindTrailingMetadata(attempt.context, kRetryAfterMetadataKey);
      hint && (!absl::SimpleAtoi(*hint, &min_delay_ms) || min_delay_ms < 0)) {
    return std::nullopt;
  }
  // Growing jitter keeps clients that were rejected together from retrying together.
  absl::InsecureBitGen random;
  const absl::Duration delay = absl::Milliseconds(min_delay_ms) *
                               absl::Uniform(random, 1.0, 1.0 + std::min(++retry_count_, 20));
  if (now + delay >= std::min(deadline_, unreachable_since_ + connect_timeout_)) {
    return std::nullopt;
  }
  return delay;
}

void SleepUnlessStopped(absl::Duration delay, const std::stop_token& stop) {
  absl::Notification stopped;
  const std::stop_callback on_stop(stop, [&] { stopped.Notify(); });
  stopped.WaitForNotificationWithTimeout(delay);
}

absl::Status CallWithRetries(Connections& connections, const CallOptions& options,
                             Connections::Purpose purpose, absl::Duration connect_timeout,
                             absl::FunctionRef<grpc::Status(RpcAttempt&)> call) {
  const absl::Time deadline = absl::Now() + options.timeout;
  for (Backoff backoff(deadline, connect_timeout);;) {
    RpcAttempt attempt(connections, deadline, options, purpose);
    const grpc::Status status = call(attempt);
    const auto delay = status.ok() ? std::nullopt : backoff.GetRetryDelay(attempt, status);
    if (!delay) return attempt.TranslateStatus(status);
    SleepUnlessStopped(*delay, options.stop);
  }
}

}  // namespace parityd::internal
