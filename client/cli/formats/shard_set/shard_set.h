// Discovers the shard set in a directory, without reading the payloads.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/formats/shard_set/layout.h"
#include "client/cli/io/file.h"
#include "client/cli/io/finding.h"
#include "client/cli/io/permissions.h"
#include "client/cli/io/sha256.h"
#include "client/cli/io/thread_pool.h"

namespace parityd::cli {

// A file from which a shard is read.
struct ShardSource {
  std::string name;
  std::string trailer_error;  // Empty if the trailer is intact or the shard is raw.
  uint64_t payload_offset = 0;
  uint64_t checksums_offset = 0;
  bool is_identified = true;   // If false, it has no footer and its index is a guess.
  bool is_replaceable = true;  // If false, it may contain more than the shard.
  bool is_excluded = false;    // Presumed stale: used only where a column lacks k other blocks.
};

struct ShardSet {
  Path directory;
  Layout layout;                       // shard_bytes is 0 if no shard was found.
  std::optional<Digest> content_hash;  // Unset for raw shards.
  // By index, in order of preference. A shard is intact only if its first source is.
  std::vector<std::vector<ShardSource>> sources;
  // Files without a footer that are large enough to hold any shard's payload.
  std::vector<ShardSource> unidentified_sources;
  std::vector<Finding> file_findings;  // Unrelated files have none.

  bool is_found() const { return layout.shard_bytes > 0; }
  bool is_raw() const { return !content_hash; }
  bool has_code() const { return !layout.code.empty(); }
};

// Identifies shards by their footers; a file without one is assumed to be the shard in its name.
// Selects the set that has k shards, or else the one with the most. FAILED_PRECONDITION if several
// have k.
absl::StatusOr<ShardSet> FindSet(ThreadPool& pool, const Path& directory);

// Identifies shards by name, and selects the most frequent size that is a multiple of
// `shard_bytes_multiple`. FAILED_PRECONDITION if several sizes have k files, or a file is larger.
absl::StatusOr<ShardSet> FindRawSet(const Path& directory, const Code& code,
                                    uint32_t shard_bytes_multiple);

// The access that all sources grant.
Permissions ReadSetPermissions(const ShardSet& set);

// Such as "leopard16 10+4, 1234 bytes".
std::string DescribeSet(const Layout& layout, const std::optional<Digest>& content_hash);

}  // namespace parityd::cli
