#include "client/cli/formats/shard_set/shard_set.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/formats/shard_set/shard_file.h"
#include "client/cli/output.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

using Kind = Finding::Kind;

struct DirectoryEntry {
  std::string name;
  ShardFileInfo info;  // trailer_status also holds I/O errors.
  // kDamaged, kOtherVersion or kUnreadable, if the file has no footer.
  Kind kind = Kind::kDamaged;

  std::string error() const { return std::string(info.trailer_status.message()); }
};

// Fails only if this process has run out of a resource.
absl::StatusOr<DirectoryEntry> ExamineEntry(const Path& directory, const std::string& name) {
  const Path path = directory / name;
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);  // Fails unless it is regular.
  if (error) {
    return DirectoryEntry{
        name, {.trailer_status = MakeFileError("read", path, error.value())}, Kind::kUnreadable};
  }
  absl::StatusOr<ShardFileInfo> info = ExamineShardFile(path);
  if (absl::IsResourceExhausted(info.status())) return info.status();
  if (!info.ok()) {
    return DirectoryEntry{name,
                          {size, info.status()},
                          absl::IsDataLoss(info.status()) ? Kind::kDamaged : Kind::kUnreadable};
  }
  const Kind kind =
      absl::IsUnimplemented(info->trailer_status) ? Kind::kOtherVersion : Kind::kDamaged;
  return DirectoryEntry{name, *std::move(info), kind};
}

// The entries with the footers of one set, by index.
using EntriesByIndex = std::map<uint32_t, std::vector<const DirectoryEntry*>>;
using EntriesBySetId = std::map<std::string, EntriesByIndex>;

const DirectoryEntry& GetFirstEntry(const EntriesByIndex& entries) {
  return *entries.begin()->second.front();
}

std::string DescribeSetOf(const DirectoryEntry& entry) {
  const Footer& footer = *entry.info.footer;
  return absl::StrFormat("set %s (%s)", ComputeSetId(footer.layout, footer.content_hash),
                         DescribeSet(footer.layout, footer.content_hash));
}

absl::StatusOr<std::string> SelectSetId(const Path& directory, const EntriesBySetId& sets) {
  std::string selected_id =
      std::ranges::max_element(sets, {}, [](const auto& set) { return set.second.size(); })->first;
  std::vector<std::string> decodable_sets;
  for (const auto& [id, entries] : sets) {
    const DirectoryEntry& first = GetFirstEntry(entries);
    if (entries.size() < first.info.footer->layout.data_shards) continue;
    selected_id = id;
    decodable_sets.push_back(DescribeSetOf(first) + " in " + Quote(first.name));
  }
  if (decodable_sets.size() > 1) {
    return absl::FailedPreconditionError(
        absl::StrFormat("%s contains %d decodable sets, expected 1: %s", Quote(directory.native()),
                        decodable_sets.size(), absl::StrJoin(decodable_sets, ", ")));
  }
  return selected_id;
}

// The checksums precede the footer. Extra bytes before the footer are assumed to be a prefix.
void AddIdentifiedSources(uint32_t index, std::vector<const DirectoryEntry*> entries,
                          ShardSet& set) {
  const std::string standard_name = FormatShardName(index);
  std::ranges::stable_sort(entries, {}, [&](const DirectoryEntry* entry) {
    return std::pair(!entry->info.trailer_status.ok(), entry->name != standard_name);
  });
  const uint64_t expected_offset = set.layout.footer_offset();
  const uint64_t checksums_bytes = expected_offset - set.layout.shard_bytes;
  for (const DirectoryEntry* entry : entries) {
    const uint64_t offset = entry->info.footer_offset;
    set.sources[index].push_back(
        {.name = entry->name,
         .trailer_error = entry->error(),
         .payload_offset = offset - std::min(offset, expected_offset),
         .checksums_offset = offset - std::min(offset, checksums_bytes),
         .is_replaceable = !entry->info.has_other_content || HasShardExtension(entry->name)});
    if (!entry->info.trailer_status.ok()) {
      set.file_findings.push_back({Kind::kDamaged, entry->name, entry->error(), index});
    } else if (entry != entries.front()) {
      set.file_findings.push_back(
          {Kind::kDuplicate, entry->name, "same shard as " + Quote(entries.front()->name), index});
    }
  }
}

void AddUnidentifiedSource(const DirectoryEntry& entry, ShardSet& set) {
  const Layout& layout = set.layout;
  const uint64_t size = entry.info.size;
  const ShardSource source = {.name = entry.name,
                              .trailer_error = entry.error(),
                              .checksums_offset = layout.shard_bytes,
                              .is_identified = false,
                              .is_replaceable = HasShardExtension(entry.name)};
  if (size >= layout.shard_bytes && (size <= layout.shard_file_bytes() || source.is_replaceable)) {
    set.unidentified_sources.push_back(source);
  }
  const std::optional<uint32_t> index = ParseShardName(entry.name);
  const bool has_block = size >= std::min<uint64_t>(layout.block_bytes(), layout.shard_bytes);
  if (index && *index < layout.shard_count() && has_block) set.sources[*index].push_back(source);
}

using NamesBySize = std::map<uint64_t, std::vector<std::string>>;

// The most frequent size that the code allows, or 0. Shards truncated to one length are still
// consistent, so a majority never justifies discarding a larger file.
absl::StatusOr<uint64_t> SelectRawSize(const ShardSet& set, const NamesBySize& names_by_size,
                                       uint32_t shard_bytes_multiple) {
  uint64_t selected_size = 0;
  size_t max_file_count = 0;
  std::vector<std::string> decodable_sizes;
  for (const auto& [size, names] : names_by_size) {
    if (size == 0 || size % shard_bytes_multiple != 0) continue;
    if (names.size() >= max_file_count) {
      max_file_count = names.size();
      selected_size = size;
    }
    if (names.size() >= set.layout.data_shards) {
      decodable_sizes.push_back(absl::StrFormat("%s of %d bytes (such as %s)",
                                                FormatCount(names.size(), "file"), size,
                                                Quote(names.front())));
    }
  }
  if (decodable_sizes.size() > 1) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "ambiguous shard size: %s contains %s; move away the files of the wrong size",
        Quote(set.directory.native()), absl::StrJoin(decodable_sizes, " and ")));
  }
  const auto larger = names_by_size.upper_bound(selected_size);
  if (selected_size > 0 && larger != names_by_size.end()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s has %d bytes, expected %d; move it away unless the other shards are truncated",
        Quote((set.directory / larger->second.front()).native()), larger->first, selected_size));
  }
  return selected_size;
}

}  // namespace

absl::StatusOr<ShardSet> FindSet(ThreadPool& pool, const Path& directory) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListDirectory(directory));
  std::erase_if(names, [](const auto& name) { return absl::StartsWith(name, kStagingPrefix); });
  std::vector<DirectoryEntry> entries(names.size());
  RETURN_IF_ERROR(pool.ForEach(names.size(), [&](size_t i) -> absl::Status {
    ASSIGN_OR_RETURN(entries[i], ExamineEntry(directory, names[i]));
    return absl::OkStatus();
  }));

  ShardSet set = {.directory = directory};
  EntriesBySetId sets;
  for (const DirectoryEntry& entry : entries) {
    if (const auto& footer = entry.info.footer) {
      sets[ComputeSetId(footer->layout, footer->content_hash)][footer->index].push_back(&entry);
    } else if (HasShardExtension(entry.name) || entry.kind == Kind::kOtherVersion ||
               absl::IsDataLoss(entry.info.trailer_status)) {
      set.file_findings.push_back({entry.kind, entry.name, entry.error()});
    }
  }
  if (sets.empty()) return set;

  ASSIGN_OR_RETURN(const std::string id, SelectSetId(directory, sets));
  const EntriesByIndex selected = std::move(sets.extract(id).mapped());
  set.layout = GetFirstEntry(selected).info.footer->layout;
  set.content_hash = GetFirstEntry(selected).info.footer->content_hash;
  set.sources.resize(set.layout.shard_count());
  for (const auto& [index, copies] : selected) AddIdentifiedSources(index, copies, set);
  for (const DirectoryEntry& entry : entries) {
    const auto& footer = entry.info.footer;
    if (!footer) {
      if (entry.kind == Kind::kDamaged) AddUnidentifiedSource(entry, set);
    } else if (footer->layout != set.layout || footer->content_hash != set.content_hash) {
      set.file_findings.push_back(
          {Kind::kForeign, entry.name,
           absl::StrFormat("shard %d of %s", footer->index, DescribeSetOf(entry))});
    }
  }
  return set;
}

absl::StatusOr<ShardSet> FindRawSet(const Path& directory, const Code& code,
                                    uint32_t shard_bytes_multiple) {
  ShardSet set = {.directory = directory,
                  .layout = {code.name, code.data_shards, code.parity_shards}};
  set.sources.resize(set.layout.shard_count());
  std::map<uint32_t, uint64_t> size_by_index;
  NamesBySize names_by_size;
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(directory));
  for (const std::string& name : names) {
    const std::optional<uint32_t> index = ParseShardName(name);
    if (!index || name != FormatShardName(*index)) continue;
    ASSIGN_OR_RETURN(const DirectoryEntry entry, ExamineEntry(directory, name));
    if (entry.info.trailer_status.ok() || entry.kind == Kind::kOtherVersion) {
      return absl::FailedPreconditionError(Quote((directory / name).native()) +
                                           " has a trailer; omit --raw");
    }
    if (*index >= set.layout.shard_count()) {
      return absl::FailedPreconditionError(
          absl::StrFormat("%s has index %d, expected less than %d for --data=%d --parity=%d",
                          Quote((directory / name).native()), *index, set.layout.shard_count(),
                          code.data_shards, code.parity_shards));
    }
    names_by_size[entry.info.size].push_back(name);
    if (entry.kind == Kind::kUnreadable) {
      set.file_findings.push_back({entry.kind, name, entry.error()});
    } else {
      size_by_index[*index] = entry.info.size;
    }
  }

  ASSIGN_OR_RETURN(set.layout.shard_bytes, SelectRawSize(set, names_by_size, shard_bytes_multiple));
  const std::string expected_size =
      set.is_found() ? std::to_string(set.layout.shard_bytes)
                     : absl::StrFormat("a positive multiple of %d", shard_bytes_multiple);
  for (const auto& [index, size] : size_by_index) {
    if (size > 0 && size == set.layout.shard_bytes) {
      set.sources[index].push_back({FormatShardName(index)});
    } else {
      set.file_findings.push_back(
          {Kind::kDamaged, FormatShardName(index),
           absl::StrFormat("size is %d bytes, expected %s", size, expected_size), index});
    }
  }
  return set;
}

Permissions ReadSetPermissions(const ShardSet& set) {
  std::vector<std::string> paths;
  for (const ShardSource& source : set.sources | std::views::join) {
    paths.push_back(set.directory / source.name);
  }
  return ReadCommonPermissions(paths).value_or(Permissions());
}

std::string DescribeSet(const Layout& layout, const std::optional<Digest>& content_hash) {
  return absl::StrFormat("%s %d+%d, %s", layout.code, layout.data_shards, layout.parity_shards,
                         content_hash ? FormatCount(layout.file_bytes, "byte")
                                      : "raw shards of " + FormatCount(layout.shard_bytes, "byte"));
}

}  // namespace parityd::cli
