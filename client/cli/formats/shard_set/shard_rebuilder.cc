#include "client/cli/formats/shard_set/shard_rebuilder.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "client/cli/formats/shard_set/shard_file.h"
#include "client/cli/formats/shard_set/shard_writer.h"
#include "client/cli/io/file_pool.h"
#include "client/cli/io/staged_directory.h"
#include "client/cli/io/staged_file.h"
#include "client/cli/output.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

struct Destination {
  uint32_t index = 0;
  std::string name;
  std::string path;  // The link's target, if `name` is a symbolic link.
  Overwrite overwrite = Overwrite::kNo;
  Permissions permissions;
  // Only for a link, whose target may be on another file system than the staging directory.
  std::unique_ptr<StagedFile> staged_target;
};

// A damaged shard is replaced in its file. A missing one gets its standard name, unless a file that
// may still be needed has that name.
class DestinationPlanner {
 public:
  explicit DestinationPlanner(const ShardSet& set)
      : set_(set), set_permissions_(ReadSetPermissions(set)) {
    for (const Finding& finding : set.file_findings) {
      if (finding.kind == Finding::Kind::kDamaged) disposable_names_.insert(finding.file);
    }
    // A crash must not leave a source overwritten by another index.
    for (const ShardSource& source : set.sources | std::views::join) {
      disposable_names_.erase(source.name);
      if (source.is_identified && !IsSymlink(set.directory / source.name)) has_only_links_ = false;
    }
  }

  // A raw file has no footer, so two names for it look like an intact shard and a suspect one.
  absl::Status ClaimIntactRawShards(const IntegrityReport& report) {
    for (uint32_t index = 0; index < set_.sources.size(); ++index) {
      if (std::ranges::binary_search(report.indexes_to_rebuild, index)) continue;
      ASSIGN_OR_RETURN(const Path resolved, ResolvePath(set_.directory / FormatShardName(index)));
      claimed_paths_.insert(resolved);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Destination> PlanDestination(uint32_t index) {
    ASSIGN_OR_RETURN(const std::string name, ChooseName(index));
    Destination destination = {.index = index, .name = name, .path = set_.directory / name};
    const bool is_link = IsSymlink(destination.path);
    if (is_link) {
      ASSIGN_OR_RETURN(destination.path, ResolveLinkTarget(destination.path));
      RETURN_IF_ERROR(CheckLinkTarget(destination));
    }
    ASSIGN_OR_RETURN(const Path resolved, ResolvePath(destination.path));
    if (!claimed_paths_.insert(resolved).second) {
      return MakeError(name, "is the same file as another shard; fix the symbolic links");
    }
    if (Exists(destination.path)) destination.overwrite = Overwrite::kYes;
    destination.permissions = RestrictPermissions(
        ReadCommonPermissions({destination.path}).value_or(set_permissions_), set_permissions_);
    if (is_link) {
      auto staged = StagedFile::Create(destination.path, destination.overwrite);
      if (!staged.ok()) {
        return MakeError(name, absl::StrFormat("links to %s: %s", Quote(destination.path),
                                               staged.status().message()));
      }
      destination.staged_target = *std::move(staged);
    }
    return destination;
  }

 private:
  absl::Status MakeError(const std::string& name, const std::string& reason) const {
    return absl::FailedPreconditionError(Quote((set_.directory / name).native()) + " " + reason);
  }

  absl::StatusOr<std::string> ChooseName(uint32_t index) const {
    const std::vector<ShardSource>& sources = set_.sources[index];
    if (!sources.empty() && sources.front().is_replaceable) return sources.front().name;
    for (uint32_t alternative = 0;; ++alternative) {
      std::string name = FormatShardName(index, alternative);
      const Path path = set_.directory / name;
      if (disposable_names_.contains(name)) return name;
      if (IsSymlink(path)) {
        // Another name would silently put the shard on the disk that holds the links.
        std::error_code ignored;
        const auto type = std::filesystem::status(path, ignored).type();
        if (type == std::filesystem::file_type::not_found) return name;
        return MakeError(name, "links to an unreadable file or another shard; move that away");
      }
      if (!Exists(path)) {
        if (!has_only_links_) return name;
        return MakeError(name, "is absent in a set of symbolic links; create its link");
      }
      if (set_.is_raw()) return MakeError(name, "is unreadable; move it away");
    }
  }

  // A link can lead to any file, so an unrecognized one must at least resemble a shard.
  absl::Status CheckLinkTarget(const Destination& destination) const {
    const std::vector<ShardSource>& sources = set_.sources[destination.index];
    std::error_code error;
    const uint64_t size = std::filesystem::file_size(destination.path, error);
    const bool is_identified = !sources.empty() && sources.front().is_identified &&
                               sources.front().name == destination.name;
    if (error || is_identified || set_.is_raw() || HasShardExtension(destination.path) ||
        size == 0 || (size >= set_.layout.shard_bytes && size <= set_.layout.shard_file_bytes())) {
      return absl::OkStatus();
    }
    return MakeError(destination.name, "links to " + Quote(destination.path) +
                                           ", which is not a shard file; move that away");
  }

  const ShardSet& set_;
  const Permissions set_permissions_;
  std::set<std::string> disposable_names_;
  std::set<std::string> claimed_paths_;
  bool has_only_links_ = true;
};

absl::Status WriteStagedShards(const Coder& coder, ThreadPool& pool, const ShardSet& set,
                               const IntegrityReport& report, const Path& staging,
                               const std::vector<Destination>& destinations) {
  const Layout& layout = set.layout;
  ShardWriter::Options options = {.directory = staging, .layout = layout, .raw = set.is_raw()};
  for (const Destination& destination : destinations) {
    options.outputs.push_back({destination.index,
                               destination.staged_target ? destination.staged_target->file().path()
                                                         : FormatShardName(destination.index),
                               destination.permissions});
  }
  ASSIGN_OR_RETURN(const ShardWriter writer, ShardWriter::Create(pool, std::move(options)));
  ASSIGN_OR_RETURN(FileCode code, LookUpCode(coder.client, {layout.code, layout.data_shards,
                                                            layout.parity_shards}));
  ASSIGN_OR_RETURN(
      const IntegrityReport second_report,
      RunRestorePass({coder, pool, std::move(code)}, set, RestoreScope::kAll, "Repairing",
                     [&](const Window& window) { return writer.WriteWindow(window); }));
  // Raw shards have no content hash, so they must be as well confirmed as in the first pass.
  if (second_report.is_lost() ||
      !std::ranges::includes(report.indexes_to_rebuild, second_report.indexes_to_rebuild) ||
      (set.is_raw() &&
       (second_report.lacks_spare != report.lacks_spare ||
        second_report.inconsistent_column.has_value() != report.inconsistent_column.has_value()))) {
    return absl::AbortedError("the shards changed during the repair; nothing was replaced");
  }
  return writer.Finish(set.content_hash);
}

absl::StatusOr<RebuiltShard> PublishShard(const ShardSet& set, const Path& staging,
                                          const Destination& destination) {
  RebuiltShard shard = {destination.index, destination.name};
  if (set.is_raw() && destination.overwrite == Overwrite::kYes) {
    ASSIGN_OR_RETURN(shard.backup, CreateBackup(destination.path));
  }
  RETURN_IF_ERROR(destination.staged_target
                      ? destination.staged_target->Publish(destination.permissions)
                      : RenameFile(staging / FormatShardName(destination.index), destination.path,
                                   destination.overwrite));
  return shard;
}

}  // namespace

absl::Status RemoveRepairLeftovers(const Path& directory) {
  if (!Exists(directory / kRepairStagingName)) return absl::OkStatus();
  RETURN_IF_ERROR(SyncDirectory(directory));  // The killed run's renames may not be durable.
  return RemoveRecursively(directory / kRepairStagingName);
}

absl::StatusOr<RebuildResult> RebuildShards(const Coder& coder, ThreadPool& pool,
                                            const ShardSet& set, const IntegrityReport& report) {
  RebuildResult result;
  DestinationPlanner planner(set);
  if (set.is_raw()) RETURN_IF_ERROR(planner.ClaimIntactRawShards(report));
  std::vector<Destination> destinations;
  size_t free_descriptor_count = ReservePoolDescriptors();
  for (const uint32_t index : report.indexes_to_rebuild) {
    result.is_partial = free_descriptor_count == 0 && !destinations.empty();
    if (result.is_partial) break;
    if (absl::StatusOr<Destination> destination = planner.PlanDestination(index);
        destination.ok()) {
      if (destination->staged_target && free_descriptor_count > 0) --free_descriptor_count;
      destinations.push_back(*std::move(destination));
    } else {
      result.errors.emplace_back(destination.status().message());
    }
  }
  if (destinations.empty()) return result;

  const Path staging = set.directory / kRepairStagingName;
  RETURN_IF_ERROR(CreateDirectory(staging));
  const absl::Cleanup remove_staging = [&] { RemoveRecursively(staging).IgnoreError(); };
  RETURN_IF_ERROR(WriteStagedShards(coder, pool, set, report, staging, destinations));
  for (const Destination& destination : destinations) {
    ASSIGN_OR_RETURN(result.written.emplace_back(), PublishShard(set, staging, destination));
  }
  RETURN_IF_ERROR(SyncDirectory(set.directory));
  return result;
}

}  // namespace parityd::cli
