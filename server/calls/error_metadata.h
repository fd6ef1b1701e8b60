// The trailing metadata of failed calls.
#pragma once

#include <grpcpp/server_context.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/error_reason.h"
#include "common/rpc/protocol.h"

namespace parityd {

// For every error that the daemon itself returns.
inline void AddErrorMetadata(grpc::ServerContextBase& context, const absl::Status& status) {
  context.AddTrailingMetadata(kAnsweredMetadataKey, "1");
  const std::string reason = GetReason(status);
  if (!reason.empty()) context.AddTrailingMetadata(kReasonMetadataKey, reason);
}

inline void AddRetryDelay(grpc::ServerContextBase& context, absl::Duration delay) {
  context.AddTrailingMetadata(kRetryAfterMetadataKey,
                              absl::StrCat(absl::ToInt64Milliseconds(delay)));
}

}  // namespace parityd
