// Raw shards do not record their code, and different codes share parity rows: many start with the
// XOR of the data shards. Consistent spare shards therefore do not prove that the code is right.
#pragma once

#include <vector>

#include "client/cli/formats/shard_set/restore_pass.h"

namespace parityd::cli {

// Returns the codes and parity counts, other than the set's own, with which all stored shards are
// consistent: for each code name, the parity count closest to the set's. If the shards are
// consistent with the set's own code, as `is_own_code_consistent` states, returns only those that
// would rebuild different bytes. Every column must have k blocks.
absl::StatusOr<std::vector<Code>> FindCandidateCodes(const RestoreContext& context,
                                                     const ShardSet& set,
                                                     bool is_own_code_consistent);

// For a found raw set without a code. The report's candidates are the codes of the set's shape with
// which all stored shards are consistent, or else those of nearby parity counts. There are none if
// no shard is spare.
absl::StatusOr<IntegrityReport> IdentifyCode(const Coder& coder, ThreadPool& pool,
                                             const ShardSet& set);

}  // namespace parityd::cli
