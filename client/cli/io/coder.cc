#include "client/cli/io/coder.h"

#include "client/cli/io/interrupts.h"

namespace parityd::cli {

CallOptions Coder::options() const {
  return {.stop = GetInterruptToken(), .priority = priority, .check_shared = true};
}

absl::Status ToRestartableError(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kNotFound:            // The shared region was released.
    case absl::StatusCode::kUnavailable:         // The daemon is unreachable.
    case absl::StatusCode::kFailedPrecondition:  // The shared buffer was invalidated.
    case absl::StatusCode::kDataLoss:            // A transfer failed its CRC32C.
      return absl::AbortedError(status.message());
    default:
      return status;
  }
}

}  // namespace parityd::cli
