// Errors for invalid or missing responses.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace parityd::internal {

inline absl::Status MakeBadResponseError(const std::string& problem) {
  return absl::InternalError("the daemon's response " + problem);
}

inline absl::Status MakeMalformedResponseError() {
  return MakeBadResponseError("is not valid Protocol Buffers");
}

inline absl::Status MakeMissingCrcsError() {
  return absl::UnimplementedError("the daemon's response lacks the CRC32Cs needed to verify it");
}

inline absl::Status MentionInvalidatedBuffers(const absl::Status& error) {
  return {error.code(),
          absl::StrCat(error.message(), "; the shared buffers of the outputs are invalidated")};
}

}  // namespace parityd::internal
