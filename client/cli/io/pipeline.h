// Processes a stripe of any size in bounded memory.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "client/cli/io/window.h"
#include "parityd/client.h"

namespace parityd::cli {

struct StripeDimensions {
  uint32_t data_shards = 0;
  uint32_t shard_count = 0;  // Data and parity.
  uint64_t shard_bytes = 0;
  uint32_t block_bytes = 0;  // Windows start at multiples of this.
};

using WindowCallback = absl::FunctionRef<absl::Status(const Window&)>;

// Calls `process` concurrently for windows that cover the stripe, and stops at the first error. A
// window's memory is uninitialized, and shared with the daemon if possible. `activity` labels the
// progress line.
//
// If `process` returns ABORTED in shared memory, `restart` must discard all results, and every
// window is processed again in private memory.
//
// SIGINT and SIGTERM return CANCELLED, so that the caller can clean up.
absl::Status ForEachWindow(Client& client, const StripeDimensions& stripe,
                           const std::string& activity, WindowCallback process,
                           absl::FunctionRef<void()> restart);

}  // namespace parityd::cli
