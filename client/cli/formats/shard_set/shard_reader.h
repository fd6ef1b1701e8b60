// Reads the shard files of a set, and classifies each block.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cli/formats/shard_set/shard_set.h"
#include "client/cli/io/file_pool.h"
#include "client/cli/io/window.h"

namespace parityd::cli {

struct ColumnBlocks {
  // The sorted indexes of the blocks to decode from. These are the verified blocks; if there are
  // fewer than k, also the unverified ones; and if still fewer, also those of excluded sources.
  std::vector<uint32_t> indexes;
  size_t verified_count = 0;
};

// Calls `process` for each run of adjacent columns with the same indexes, which is one coding job.
absl::Status ForEachErasurePattern(
    const Window& window, const std::vector<ColumnBlocks>& columns,
    absl::FunctionRef<absl::Status(const Window&, std::span<const uint32_t> present)> process);

// Thread-safe. A read error is an erasure, unless this process has run out of a resource.
class ShardReader {
 public:
  // `pool` and `set` must outlive the reader.
  ShardReader(ThreadPool& pool, const ShardSet& set);

  // Fills each block of `window` from its best source. Returns one element per column.
  absl::StatusOr<std::vector<ColumnBlocks>> ReadWindow(const Window& window);

  // The problem with the first source of shard `index`, if any. Call it when no read is running.
  std::optional<Finding> GetFinding(uint32_t index) const;

 private:
  // In order of preference.
  enum class BlockState : uint8_t {
    kVerified,    // Matches its checksum, or is raw.
    kUnverified,  // Its checksum is absent or differs; either of the two may be the damaged one.
    kExcluded,
    kMediaError,  // Or past the end of the file.
    kUnavailable,
  };
  using BlockStates = std::vector<BlockState>;

  absl::StatusOr<BlockStates> ReadShard(uint32_t index, const Window& window);
  absl::StatusOr<BlockState> RereadBlock(uint32_t index, size_t first_source, const Window& column);
  absl::StatusOr<BlockStates> ReadSource(uint32_t index, size_t source_number,
                                         const Window& window);

  ThreadPool& pool_;
  const ShardSet& set_;
  FilePool files_;
  std::vector<size_t> first_file_by_index_;  // Into files_.
  std::mutex mutex_;
  // By index, for first sources.
  std::map<uint32_t, uint64_t> bad_block_counts_;
  std::map<uint32_t, std::string> access_errors_;
};

}  // namespace parityd::cli
