// A problem with one file or shard, as the file commands report it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace parityd::cli {

struct Finding {
  enum class Kind {
    kMissing,
    kDamaged,
    kSuspect,       // Has no checksum, and is inconsistent with the other shards.
    kForeign,       // Belongs to another set.
    kOtherVersion,  // Has an unsupported format version.
    kDuplicate,
    kUnreadable,  // Access failed, so the content may be intact.
  };
  Kind kind;
  std::string file;  // Empty for kMissing.
  std::string detail;
  std::optional<uint32_t> index;
};

}  // namespace parityd::cli
