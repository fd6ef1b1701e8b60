#include "client/cli/io/directory_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/status_macros.h"

namespace parityd::cli {

absl::StatusOr<std::unique_ptr<DirectoryLock>> DirectoryLock::Acquire(const Path& directory) {
  ASSIGN_OR_RETURN(File opened_directory, File::Open(directory, O_RDONLY | O_DIRECTORY));
  ASSIGN_OR_RETURN(File lock_file,
                   File::Open(directory / kFileName, O_RDWR | O_CREAT | O_NOFOLLOW));
  RETURN_IF_ERROR(lock_file.Lock());
  return std::unique_ptr<DirectoryLock>(
      new DirectoryLock(std::move(opened_directory), std::move(lock_file)));
}

// Unlinks before unlocking: File::Lock rejects a file that no longer has its name.
DirectoryLock::~DirectoryLock() { unlinkat(directory_.descriptor(), kFileName, 0); }

}  // namespace parityd::cli
