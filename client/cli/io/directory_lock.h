// Excludes other parityctl processes from writing to a directory.
#pragma once

#include <memory>
#include <utility>

#include "client/cli/io/file.h"

namespace parityd::cli {

// Locks a file in the directory, because NFS keeps a lock on the directory itself local to one
// host. The lock ends with the process, and follows the directory if that is renamed.
class DirectoryLock {
 public:
  static constexpr char kFileName[] = ".parityctl-lock";

  // ABORTED if another process holds the lock.
  static absl::StatusOr<std::unique_ptr<DirectoryLock>> Acquire(const Path& directory);
  // Removes the lock file.
  ~DirectoryLock();

 private:
  DirectoryLock(File directory, File lock_file)
      : directory_(std::move(directory)), lock_file_(std::move(lock_file)) {}

  File directory_;
  File lock_file_;
};

}  // namespace parityd::cli
