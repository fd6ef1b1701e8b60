// One pass over a set that restores its stripe in memory, window by window.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cli/formats/shard_set/file_code.h"
#include "client/cli/formats/shard_set/shard_set.h"
#include "client/cli/io/coder.h"
#include "client/cli/io/pipeline.h"

namespace parityd::cli {

enum class RestoreScope {
  kData,  // The data shards only. Spare blocks are not compared.
  kAll,   // All shards. Spare blocks are compared, and inconsistent blocks corrected.
  // All shards. Stops at the first inconsistency, so the report of a loss is incomplete.
  kAllWithoutCorrection,
};

struct IntegrityReport {
  std::vector<Finding> findings;
  std::vector<uint32_t> indexes_to_rebuild;  // Sorted.
  std::string loss_reason;                   // Empty if the stripe was restored.
  uint32_t shards_needed = 0;                // If lost: k less the fewest verified blocks.
  // Every column had k readable blocks, so another choice of blocks may restore a lost stripe.
  bool has_enough_blocks = false;
  std::optional<uint64_t> inconsistent_column;

  // For raw shards:
  bool lacks_spare = false;                 // Some column had exactly k blocks.
  std::optional<uint32_t> unchecked_index;  // A stored shard that no spare shard depends on.
  // Other codes that are consistent with the shards and would rebuild different bytes. For a set
  // without a code, all consistent codes.
  std::vector<Code> candidate_codes;
  // A candidate is consistent and the set's own code is not. For a set without a code, no code of
  // its shape is consistent.
  bool is_code_mismatch = false;

  bool is_lost() const { return !loss_reason.empty(); }
  bool is_cross_checked() const {
    return !is_lost() && !lacks_spare && !unchecked_index && !is_code_mismatch;
  }
  bool is_confirmed() const { return is_cross_checked() && candidate_codes.empty(); }

  // Sets the loss for a column with only `usable_count` of the `k` blocks that it needs.
  void SetTooFewShards(size_t usable_count, uint32_t k);
  // Appends the finding that `get_finding` returns for each index, and those of the other files.
  void AddFindings(const ShardSet& set,
                   absl::FunctionRef<std::optional<Finding>(uint32_t index)> get_finding);
};

struct RestoreContext {
  Coder coder;
  ThreadPool& pool;
  FileCode code;
};

// Passes each restored window to `consume`, concurrently and possibly twice. The bytes are valid
// only if the returned report is not lost. A loss is not an error. `set` must be found.
absl::StatusOr<IntegrityReport> RunRestorePass(const RestoreContext& context, const ShardSet& set,
                                               RestoreScope scope, const std::string& activity,
                                               WindowCallback consume);

}  // namespace parityd::cli
