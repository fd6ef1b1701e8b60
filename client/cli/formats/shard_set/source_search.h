// Searches for a choice of shard files that matches the content hash, after a first pass has not.
#pragma once

#include "client/cli/formats/shard_set/restore_pass.h"

namespace parityd::cli {

// Tries excluding subsets of the sources, smallest first, and assigning indexes to the files
// without a footer. The search is bounded. On success, updates `set` to the sources that matched
// and returns their report; otherwise returns `loss`, the report of the first pass.
absl::StatusOr<IntegrityReport> SearchSources(const RestoreContext& context, ShardSet& set,
                                              IntegrityReport loss, WindowCallback consume);

}  // namespace parityd::cli
