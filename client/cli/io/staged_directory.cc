#include "client/cli/io/staged_directory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "client/cli/io/staged_file.h"
#include "client/cli/output.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

// While this directory exists, the shards beside it may be the output of an interrupted run.
Path GetInnerStagingPath(const Path& directory) { return directory / kEncodeStagingName; }

absl::Status MakeShardsExistError(const Path& directory) {
  return absl::AlreadyExistsError(Quote(directory.native()) +
                                  " already contains shards; use --force to replace them");
}

bool IsMountPoint(const Path& directory) {
  struct stat inner;
  struct stat outer;
  return stat(directory.c_str(), &inner) == 0 &&
         stat(directory.parent_path().c_str(), &outer) == 0 && inner.st_dev != outer.st_dev;
}

bool ContainsWorkingDirectory(const Path& directory) {
  std::error_code ignored;
  const Path working_directory = std::filesystem::current_path(ignored);
  return std::ranges::mismatch(directory, working_directory).in1 == directory.end();
}

absl::Status CheckExchangeable(const Path& directory, const std::vector<std::string>& shards) {
  const auto make_error = [](const Path& path, const std::string& reason) {
    return absl::FailedPreconditionError("cannot replace " + Quote(path.native()) + ": " + reason);
  };
  if (IsMountPoint(directory)) return make_error(directory, "is a mount point; use a subdirectory");
  if (ContainsWorkingDirectory(directory)) {
    return make_error(directory, "is or contains the working directory; run from outside it");
  }
  // The new shards would all be on one disk, and the links' targets would be stale.
  if (const auto link = std::ranges::find_if(shards, IsSymlink); link != shards.end()) {
    return make_error(*link, "is a symbolic link; remove the links or use another directory");
  }
  return absl::OkStatus();
}

// Does not follow a symbolic link: ClearStaging would delete the shards of its target.
absl::Status SetStagingPermissions(const Path& staging, const Permissions& permissions) {
  ASSIGN_OR_RETURN(const File directory, File::Open(staging, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  return ApplyPermissions(directory, permissions);
}

}  // namespace

absl::StatusOr<std::unique_ptr<StagedDirectory>> StagedDirectory::Create(const Path& target,
                                                                         Overwrite overwrite,
                                                                         ShardPredicate is_shard) {
  std::unique_ptr<StagedDirectory> staged(new StagedDirectory(target, is_shard));
  if (Exists(target)) {
    RETURN_IF_ERROR(staged->LockDirectory(target));
    ASSIGN_OR_RETURN(staged->old_shards_, staged->ListTargetShards());
    ASSIGN_OR_RETURN(staged->method_, staged->ChooseMethod(overwrite));
  }
  const bool is_inside = staged->method_ == Method::kMoveIn;
  staged->staging_ = is_inside ? GetInnerStagingPath(target) : GetStagingPath(target);
  RETURN_IF_ERROR(CreateDirectories(target.parent_path()));
  RETURN_IF_ERROR(CreateDirectory(staged->staging_));
  // After Publish renames the staging directory, its lock protects the target.
  if (!is_inside) RETURN_IF_ERROR(staged->LockDirectory(staged->staging_));
  RETURN_IF_ERROR(SetStagingPermissions(staged->staging_, {.mode = S_IRWXU}));
  staged->must_discard_ = true;
  RETURN_IF_ERROR(staged->ClearStaging());
  return staged;
}

// NOLINTNEXTLINE(bugprone-exception-escape): Quote replaces invalid UTF-8 and does not throw.
StagedDirectory::~StagedDirectory() {
  if (!must_discard_ || !ClearStaging().ok()) return;
  if (method_ == Method::kMoveIn) {
    const auto shards = ListTargetShards();
    if (!shards.ok() || !shards->empty()) return;  // See GetInnerStagingPath.
  }
  UnlockAndRemove(staging_);
}

absl::Status StagedDirectory::Publish(const Permissions& new_directory_permissions) {
  if (method_ != Method::kMoveIn) {
    RETURN_IF_ERROR(SetStagingPermissions(
        staging_, ReadCommonPermissions({target_}).value_or(new_directory_permissions)));
  }
  if (method_ == Method::kRename) return RenameToTarget();
  RETURN_IF_ERROR(SyncDirectory(staging_));
  RETURN_IF_ERROR(method_ == Method::kExchange ? ExchangeAtomically(staging_, target_)
                                               : MoveShardsToTarget());
  // The exchange must be durable before the old shards are deleted.
  if (method_ == Method::kExchange) must_discard_ = false;
  RETURN_IF_ERROR(SyncDirectory(staging_.parent_path()));
  RETURN_IF_ERROR(ClearStaging());
  RETURN_IF_ERROR(SyncDirectory(target_));
  must_discard_ = false;
  UnlockAndRemove(staging_);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> StagedDirectory::ListTargetShards() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(target_));
  std::vector<std::string> shards;
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, kStagingPrefix) && is_shard_(target_ / name)) {
      shards.push_back(target_ / name);
    }
  }
  return shards;
}

absl::StatusOr<StagedDirectory::Method> StagedDirectory::ChooseMethod(Overwrite overwrite) const {
  if (old_shards_.empty()) return Method::kMoveIn;
  absl::Status exchangeable = overwrite == Overwrite::kYes ? CheckExchangeable(target_, old_shards_)
                                                           : MakeShardsExistError(target_);
  if (exchangeable.ok()) return Method::kExchange;
  if (Exists(GetInnerStagingPath(target_))) return Method::kMoveIn;
  return exchangeable;
}

absl::Status StagedDirectory::LockDirectory(const Path& directory) {
  ASSIGN_OR_RETURN(auto lock, DirectoryLock::Acquire(directory));
  locks_.push_back(std::move(lock));
  return absl::OkStatus();
}

absl::Status StagedDirectory::RenameToTarget() {
  RETURN_IF_ERROR(CreateDirectory(GetInnerStagingPath(staging_)));
  RETURN_IF_ERROR(SyncDirectory(staging_));
  RETURN_IF_ERROR(RenameFile(staging_, target_, Overwrite::kNo));
  must_discard_ = false;
  RETURN_IF_ERROR(SyncDirectory(target_.parent_path()));
  UnlockAndRemove(GetInnerStagingPath(target_));
  return absl::OkStatus();
}

absl::Status StagedDirectory::MoveShardsToTarget() const {
  RETURN_IF_ERROR(SyncDirectory(target_));  // See GetInnerStagingPath.
  // Encoding is deterministic, so shards from an interrupted run of this command are identical.
  ASSIGN_OR_RETURN(const std::vector<std::string> existing_shards, ListTargetShards());
  // That run may also have renamed the target without syncing its parent.
  if (!existing_shards.empty()) RETURN_IF_ERROR(SyncDirectory(target_.parent_path()));
  for (const std::string& existing : existing_shards) {
    const Path staged = staging_ / Path(existing).filename();
    if (!Exists(staged)) return MakeShardsExistError(target_);
    ASSIGN_OR_RETURN(const bool is_identical, HaveSameContent(existing, staged));
    if (!is_identical) return MakeShardsExistError(target_);
    RETURN_IF_ERROR(RemoveRecursively(staged));
  }
  ASSIGN_OR_RETURN(const auto names, ListDirectory(staging_));
  for (const std::string& name : names) {
    RETURN_IF_ERROR(RenameFile(staging_ / name, target_ / name, Overwrite::kNo));
  }
  return absl::OkStatus();
}

// Any other non-empty staging directory belongs to a subdirectory, and may contain its files.
bool StagedDirectory::IsObsolete(const Path& path) const {
  const std::string name = path.filename();
  if (!absl::StartsWith(name, kStagingPrefix)) return is_shard_(path);
  std::error_code ignored;
  return name == kEncodeStagingName || name == kRepairStagingName ||
         std::filesystem::is_regular_file(path, ignored) ||
         std::filesystem::is_empty(path, ignored);
}

// After an exchange the staging directory is the old target, whose other files are moved back.
absl::Status StagedDirectory::ClearStaging() const {
  ASSIGN_OR_RETURN(const auto names, ListDirectory(staging_));
  std::vector<std::string> obsolete_names;
  for (const std::string& name : names) {
    if (name == DirectoryLock::kFileName) continue;
    if (IsObsolete(staging_ / name)) {
      obsolete_names.push_back(name);
    } else {
      RETURN_IF_ERROR(RenameFile(staging_ / name, target_ / name, Overwrite::kNo));
    }
  }
  for (const std::string& name : obsolete_names) {
    RETURN_IF_ERROR(RemoveRecursively(staging_ / name));
  }
  return absl::OkStatus();
}

// Not recursive, because the next writer may already be using the directory. If rmdir fails, the
// next run removes it.
void StagedDirectory::UnlockAndRemove(const Path& empty_directory) {
  locks_.clear();
  rmdir(empty_directory.c_str());
}

}  // namespace parityd::cli
