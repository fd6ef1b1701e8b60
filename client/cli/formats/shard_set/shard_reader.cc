#include "client/cli/formats/shard_set/shard_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <ranges>

#include "absl/strings/str_format.h"
#include "common/crc32c.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

std::vector<std::string> ListSourceNames(const ShardSet& set) {
  std::vector<std::string> names;
  for (const ShardSource& source : set.sources | std::views::join) names.push_back(source.name);
  return names;
}

}  // namespace

absl::Status ForEachErasurePattern(
    const Window& window, const std::vector<ColumnBlocks>& columns,
    absl::FunctionRef<absl::Status(const Window&, std::span<const uint32_t>)> process) {
  for (size_t first = 0, end = 0; first < columns.size(); first = end) {
    while (end < columns.size() && columns[end].indexes == columns[first].indexes) ++end;
    RETURN_IF_ERROR(process(window.GetColumns(first, end - first), columns[first].indexes));
  }
  return absl::OkStatus();
}

ShardReader::ShardReader(ThreadPool& pool, const ShardSet& set)
    : pool_(pool), set_(set), files_(set.directory, ListSourceNames(set), O_RDONLY) {
  size_t file_count = 0;
  for (const auto& sources : set.sources) {
    first_file_by_index_.push_back(file_count);
    file_count += sources.size();
  }
}

absl::StatusOr<std::vector<ColumnBlocks>> ShardReader::ReadWindow(const Window& window) {
  const size_t shard_count = set_.layout.shard_count();
  const size_t column_count = window.column_count();
  BlockStates states(shard_count * column_count, BlockState::kUnavailable);
  RETURN_IF_ERROR(pool_.ForEach(shard_count, [&](size_t index) -> absl::Status {
    if (set_.sources[index].empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const BlockStates shard_states, ReadShard(index, window));
    std::ranges::copy(shard_states, &states[index * column_count]);
    return absl::OkStatus();
  }));

  std::vector<ColumnBlocks> columns(column_count);
  for (size_t column = 0; column < column_count; ++column) {
    std::vector<uint32_t>& indexes = columns[column].indexes;
    for (const BlockState worst_state :
         {BlockState::kVerified, BlockState::kUnverified, BlockState::kExcluded}) {
      indexes.clear();
      for (uint32_t index = 0; index < shard_count; ++index) {
        if (states[index * column_count + column] <= worst_state) indexes.push_back(index);
      }
      if (worst_state == BlockState::kVerified) columns[column].verified_count = indexes.size();
      if (indexes.size() >= set_.layout.data_shards) break;
    }
  }
  return columns;
}

absl::StatusOr<ShardReader::BlockStates> ShardReader::ReadShard(uint32_t index,
                                                                const Window& window) {
  ASSIGN_OR_RETURN(BlockStates states, ReadSource(index, 0, window));
  for (size_t column = 0; column < states.size(); ++column) {
    if (states[column] == BlockState::kVerified) continue;
    // One bad sector fails a whole read, so the first source is retried block by block. An
    // unavailable one is not, because each attempt may wait for a timeout.
    const size_t first_source = states[column] == BlockState::kUnavailable ? 1 : 0;
    ASSIGN_OR_RETURN(states[column],
                     RereadBlock(index, first_source, window.GetColumns(column, 1)));
  }
  return states;
}

absl::StatusOr<ShardReader::BlockState> ShardReader::RereadBlock(uint32_t index,
                                                                 size_t first_source,
                                                                 const Window& column) {
  const size_t source_count = set_.sources[index].size();
  BlockState best_state = BlockState::kUnavailable;
  size_t best_source = 0;
  for (size_t source = first_source; source < source_count; ++source) {
    ASSIGN_OR_RETURN(const BlockStates states, ReadSource(index, source, column));
    if (states[0] == BlockState::kVerified) return states[0];
    if (source == 0) {
      const std::lock_guard lock(mutex_);
      ++bad_block_counts_[index];
    }
    if (states[0] < best_state) {
      best_state = states[0];
      best_source = source;
    }
  }
  // The block in memory is that of the last source.
  if (best_state > BlockState::kExcluded || best_source == source_count - 1) return best_state;
  ASSIGN_OR_RETURN(const BlockStates states, ReadSource(index, best_source, column));
  return states[0];
}

absl::StatusOr<ShardReader::BlockStates> ShardReader::ReadSource(uint32_t index,
                                                                 size_t source_number,
                                                                 const Window& window) {
  const ShardSource& source = set_.sources[index][source_number];
  BlockStates states(window.column_count(), BlockState::kMediaError);
  const auto read_blocks = [&](const File& file) {
    RETURN_IF_ERROR(file.ReadAt(source.payload_offset + window.extent.offset, window.shard(index)));
    std::ranges::fill(states, set_.is_raw()        ? BlockState::kVerified
                              : source.is_excluded ? BlockState::kExcluded
                                                   : BlockState::kUnverified);
    if (set_.is_raw() || source.is_excluded) return absl::OkStatus();
    std::vector<BlockChecksum> checksums(window.column_count());
    RETURN_IF_ERROR(file.ReadAt(
        source.checksums_offset + window.first_column() * sizeof(BlockChecksum),
        {reinterpret_cast<uint8_t*>(checksums.data()), checksums.size() * sizeof(BlockChecksum)}));
    for (size_t column = 0; column < states.size(); ++column) {
      if (checksums[column] == Crc32c(window.block(index, column))) {
        states[column] = BlockState::kVerified;
      }
    }
    return absl::OkStatus();
  };
  absl::Status status = files_.UseFile(first_file_by_index_[index] + source_number, read_blocks);
  if (status.ok() || absl::IsDataLoss(status)) return states;
  if (absl::IsResourceExhausted(status)) return status;
  if (source_number == 0) {
    const std::lock_guard lock(mutex_);
    access_errors_.try_emplace(index, status.message());
  }
  return BlockStates(states.size(), BlockState::kUnavailable);
}

std::optional<Finding> ShardReader::GetFinding(uint32_t index) const {
  using Kind = Finding::Kind;
  if (set_.sources[index].empty()) return Finding{Kind::kMissing, "", "", index};
  const ShardSource& source = set_.sources[index].front();
  const auto make_finding = [&](Kind kind, const std::string& detail) {
    return Finding{kind, source.name, detail, index};
  };
  if (const auto error = access_errors_.find(index); error != access_errors_.end()) {
    return make_finding(Kind::kUnreadable, error->second);
  }
  if (!source.trailer_error.empty()) return make_finding(Kind::kDamaged, source.trailer_error);
  if (source.is_excluded) return make_finding(Kind::kDamaged, "does not match the content hash");
  if (const auto count = bad_block_counts_.find(index); count != bad_block_counts_.end()) {
    return make_finding(Kind::kDamaged, absl::StrFormat("%d of %d blocks are bad", count->second,
                                                        set_.layout.column_count()));
  }
  return std::nullopt;
}

}  // namespace parityd::cli
