// Restores a set's stripe by every available means. decode, verify and repair differ only in what
// they do with the windows.
#pragma once

#include <string>

#include "client/cli/formats/shard_set/restore_pass.h"

namespace parityd::cli {

// Like RunRestorePass, but after a loss retries with spare shards and with other choices of
// sources, and updates `set` to the choice that succeeded. `consume` may get each window many
// times; the last is the valid one. For raw shards it also fills the report's candidate codes.
absl::StatusOr<IntegrityReport> RestoreSet(const Coder& coder, ThreadPool& pool, ShardSet& set,
                                           RestoreScope scope, const std::string& activity,
                                           WindowCallback consume);

// RestoreSet of all shards, discarding the windows.
absl::StatusOr<IntegrityReport> VerifySet(const Coder& coder, ThreadPool& pool, ShardSet& set);

}  // namespace parityd::cli
