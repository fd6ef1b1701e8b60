// Machine-readable causes of errors, so that no code matches message text.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace parityd {

// A shard differs from its CRC32C. Unlike other DATA_LOSS errors, a retry may succeed.
inline constexpr std::string_view kCrcMismatchReason = "CRC_MISMATCH";
// The daemon has reached its connection limit.
inline constexpr std::string_view kConnectionLimitReason = "CONNECTION_LIMIT";

inline constexpr char kReasonPayloadUrl[] = "parityd/reason";

// An empty `reason` adds nothing.
inline absl::Status AttachReason(absl::Status status, std::string_view reason) {
  if (!reason.empty()) status.SetPayload(kReasonPayloadUrl, absl::Cord(std::string(reason)));
  return status;
}

// Empty if `status` has no reason.
inline std::string GetReason(const absl::Status& status) {
  return std::string(status.GetPayload(kReasonPayloadUrl).value_or(absl::Cord()));
}

}  // namespace parityd
