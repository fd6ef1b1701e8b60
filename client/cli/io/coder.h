// The daemon connection and call options of the file commands.
#pragma once

#include "parityd/client.h"

namespace parityd::cli {

struct Coder {
  Client& client;
  Priority priority = Priority::kForeground;

  // The client verifies the CRC32C of every shard, and a caught signal cancels the call.
  CallOptions options() const;
};

// Maps a transport or shared-memory failure to ABORTED, on which ForEachWindow restarts in private
// memory. `status` must not describe the content of the shards.
absl::Status ToRestartableError(const absl::Status& status);

}  // namespace parityd::cli
