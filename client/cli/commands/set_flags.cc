#include "client/cli/commands/set_flags.h"

#include "client/cli/formats/shard_set/file_code.h"
#include "client/cli/formats/shard_set/footer.h"
#include "common/status_macros.h"

namespace parityd::cli {

std::vector<Flag> SetFlags::GetFlags() {
  return {
      {"DIR", "The shard directory", &directory, /*required=*/true},
      {"--raw", "Read shards without trailers, named 00000.shard and so on", &raw},
      {"--code", "With --raw: the code", Trimmed{&code.name}},
      {"--data", "With --raw: the number of data shards", &code.data_shards},
      {"--parity", "With --raw: the number of parity shards", &code.parity_shards},
      priority.flag(),
  };
}

absl::Status SetFlags::CheckUsage() const {
  if (!raw && (!code.name.empty() || code.data_shards != 0 || code.parity_shards != 0)) {
    return absl::InvalidArgumentError("--code, --data and --parity require --raw");
  }
  if (raw && (code.data_shards == 0 || code.parity_shards == 0)) {
    return absl::InvalidArgumentError("--raw requires --data and --parity of at least 1");
  }
  return absl::OkStatus();
}

absl::StatusOr<ShardSet> SetFlags::FindShardSet(Client& client, ThreadPool& pool) const {
  if (!raw) return FindSet(pool, directory);
  if (code.name.empty()) {
    RETURN_IF_ERROR(CheckShardCounts(code.data_shards, code.parity_shards));
    return FindRawSet(directory, code, /*shard_bytes_multiple=*/1);
  }
  ASSIGN_OR_RETURN(const FileCode file_code, LookUpCode(client, code));
  return FindRawSet(directory, file_code.code, file_code.shard_bytes_multiple);
}

}  // namespace parityd::cli
