// Protocol constants that are not in the .proto files.
#pragma once

#include <grpcpp/support/status.h>

#include <cstddef>
#include <string>

#include "absl/status/status.h"

namespace parityd {

// Trailing metadata. The first key is on every error that the daemon itself returns, after which it
// no longer accesses the call's shared memory.
inline constexpr char kAnsweredMetadataKey[] = "parityd-answered";
inline constexpr char kReasonMetadataKey[] = "parityd-reason";  // See common/error_reason.h.
inline constexpr char kRetryAfterMetadataKey[] = "grpc-retry-pushback-ms";

// Request headers, for the scheduler.
inline constexpr char kClientHeader[] = "parityd-client";
inline constexpr char kPriorityHeader[] = "parityd-priority";
inline constexpr char kBackgroundPriority[] = "background";

// In the initial metadata of a progressive encode once its memory is reserved.
inline constexpr char kAdmittedHeader[] = "parityd-admitted";

// The UNAVAILABLE message for a connection over the limit. Released clients compare it in full.
inline constexpr char kConnectionLimitMessage[] =
    "the daemon has all the connections that --max-connections and --memory allow; retry";

// The client's ping interval while calls are open.
inline constexpr int kKeepaliveMs = 20'000;

// Tile boundaries are multiples of this many bytes.
inline constexpr size_t kTileMultiple = 64;

inline grpc::Status ToGrpcStatus(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

inline absl::Status FromGrpcStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace parityd
