// The flags with which verify and repair select a set.
#pragma once

#include <string>
#include <vector>

#include "client/cli/command.h"
#include "client/cli/commands/priority_flag.h"
#include "client/cli/formats/shard_set/shard_set.h"

namespace parityd::cli {

struct SetFlags {
  std::string directory;
  bool raw = false;
  Code code;
  PriorityFlag priority{Priority::kForeground};

  // The flags point into this object.
  std::vector<Flag> GetFlags();

  // Accepts --raw without --code.
  absl::Status CheckUsage() const;

  // The flags must have passed CheckUsage. Without --code, a raw set's code name is empty.
  absl::StatusOr<ShardSet> FindShardSet(Client& client, ThreadPool& pool) const;
};

}  // namespace parityd::cli
