// Naming and recognition of shard files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "client/cli/formats/shard_set/footer.h"
#include "client/cli/io/file.h"

namespace parityd::cli {

// "00003.shard"; with a nonzero `alternative`, "00003.1.shard" and so on.
std::string FormatShardName(uint32_t index, uint32_t alternative = 0);
// The index in a name such as "00003.shard" or "00003.1.shard".
std::optional<uint32_t> ParseShardName(const std::string& name);
bool HasShardExtension(const std::string& name);

struct ShardFileInfo {
  uint64_t size = 0;
  // OK if the file has an intact footer at the expected offset, else an error of ParseFooter or a
  // DATA_LOSS that gives the expected size.
  absl::Status trailer_status;
  // Set also if the footer was displaced or corrected.
  std::optional<Footer> footer;
  uint64_t footer_offset = 0;
  // The file has bytes other than padding before or after the shard, so it may be an archive.
  bool has_other_content = false;
};

// Reads the footer. If it is not intact, looks for one that has a flipped bit, is cut within its
// magic, or is followed by up to 1 MiB. Fails only on an I/O error.
absl::StatusOr<ShardFileInfo> ExamineShardFile(const Path& path);

// Whether the file has a name from FormatShardName, or a footer and no other content.
bool IsShardFile(const Path& path);

// INVALID_ARGUMENT if `file` is a shard file in `directory`, or a link to or the target of one.
absl::Status CheckNotShardOf(const Path& directory, const Path& file);

}  // namespace parityd::cli
