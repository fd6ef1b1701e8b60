// Writes rebuilt shards into an existing set.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/formats/shard_set/restore_pass.h"

namespace parityd::cli {

struct RebuiltShard {
  uint32_t index = 0;
  std::string name;            // In the set's directory.
  std::optional<Path> backup;  // Of the raw file that it replaced.
};

struct RebuildResult {
  std::vector<RebuiltShard> written;
  // One message for each shard whose destination is unusable, such as a link to a failed disk.
  std::vector<std::string> errors;
  // The descriptor limit left shards for another call: each staged link target holds a lock.
  bool is_partial = false;
};

// Removes what a killed RebuildShards left in `directory`. Requires its DirectoryLock.
absl::Status RemoveRepairLeftovers(const Path& directory);

// Rebuilds the shards that `report` lists, and replaces each file atomically. Never overwrites a
// valid shard of any set. Requires the DirectoryLock of the set's directory.
absl::StatusOr<RebuildResult> RebuildShards(const Coder& coder, ThreadPool& pool,
                                            const ShardSet& set, const IntegrityReport& report);

}  // namespace parityd::cli
