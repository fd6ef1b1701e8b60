// A set of files that appears in its directory only when it is complete.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/cli/io/directory_lock.h"
#include "client/cli/io/file.h"
#include "client/cli/io/permissions.h"

namespace parityd::cli {

// Staging directories inside a set's directory. They contain only shards.
inline constexpr char kEncodeStagingName[] = ".parityctl-encode";
inline constexpr char kRepairStagingName[] = ".parityctl-repair";

// If the process is killed, the target has either its old shards or new ones that are each
// complete, and the next run with the same target cleans up and finishes.
class StagedDirectory {
 public:
  // Recognizes the shard files of a format. All other files in the target are preserved.
  using ShardPredicate = bool (*)(const Path&);

  // `target` is a result of ResolvePath. ALREADY_EXISTS if it contains shards and `overwrite` is
  // kNo. ABORTED if another process is writing to it.
  static absl::StatusOr<std::unique_ptr<StagedDirectory>> Create(const Path& target,
                                                                 Overwrite overwrite,
                                                                 ShardPredicate is_shard);
  // Discards the shards unless they were published.
  ~StagedDirectory();

  // The directory to write the shards to. Accessible only to its owner until Publish.
  const Path& path() const { return staging_; }
  // The paths of the shards that the target contained at Create.
  const std::vector<std::string>& old_shards() const { return old_shards_; }

  // The shards must have been synced. An existing target keeps its permissions.
  absl::Status Publish(const Permissions& new_directory_permissions);

 private:
  enum class Method {
    kRename,    // The target does not exist.
    kExchange,  // The target contains old shards.
    kMoveIn,    // The target keeps its inode: it may be a mount point or a working directory.
  };

  StagedDirectory(Path target, ShardPredicate is_shard)
      : target_(std::move(target)), is_shard_(is_shard) {}

  absl::StatusOr<std::vector<std::string>> ListTargetShards() const;
  absl::StatusOr<Method> ChooseMethod(Overwrite overwrite) const;
  absl::Status LockDirectory(const Path& directory);
  absl::Status RenameToTarget();
  absl::Status MoveShardsToTarget() const;
  bool IsObsolete(const Path& path) const;
  absl::Status ClearStaging() const;
  void UnlockAndRemove(const Path& empty_directory);

  Path target_;
  ShardPredicate is_shard_;
  Path staging_;
  std::vector<std::string> old_shards_;
  Method method_ = Method::kRename;
  std::vector<std::unique_ptr<DirectoryLock>> locks_;
  bool must_discard_ = false;
};

}  // namespace parityd::cli
