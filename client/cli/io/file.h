// File operations whose errors name the action, the path and the cause.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/file_descriptor.h"
#include "parityd/client.h"

namespace parityd::cli {

using Path = std::filesystem::path;

// The name of every staged file, staging directory and lock file starts with this.
inline constexpr char kStagingPrefix[] = ".parityctl-";

// Such as: cannot write "a/b": No space left on device. A media error is DATA_LOSS. A lack of
// memory, descriptors or space is RESOURCE_EXHAUSTED.
absl::Status MakeFileError(const std::string& action, const std::string& path, int error = errno);

// An open file or directory. Its const methods are thread-safe.
class File {
 public:
  // `flags` are those of open(2). A new file has mode 0600; see ApplyPermissions.
  static absl::StatusOr<File> Open(const std::string& path, int flags);

  int descriptor() const { return descriptor_.get(); }
  const std::string& path() const { return path_; }

  // Fills all of `bytes`; DATA_LOSS at the end of the file.
  absl::Status ReadAt(uint64_t offset, MutableBytes bytes) const;
  absl::Status WriteAt(uint64_t offset, Bytes bytes) const;
  // Passes the whole file to `consume`, in order.
  absl::Status ReadInChunks(absl::FunctionRef<void(Bytes)> consume) const;
  absl::StatusOr<struct stat> Stat() const;

  absl::Status Sync() const;
  absl::Status SyncFileSystem() const;

  // Takes an exclusive lock until the file is closed; ABORTED if another process holds it. NFS
  // passes the lock to the server only for a regular file that is open for writing.
  absl::Status Lock() const;

  // Some file systems report a failed write only here.
  absl::Status Close();

 private:
  File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}

  FileDescriptor descriptor_;
  std::string path_;
};

// True for a dangling symbolic link too.
bool Exists(const Path& path);
bool IsSymlink(const Path& path);

// The absolute path, with symbolic links followed as far as their targets exist.
absl::StatusOr<Path> ResolvePath(const std::string& path);
// Like ResolvePath, but also follows a dangling link in the last component.
absl::StatusOr<Path> ResolveLinkTarget(const Path& link);

// Sorted file names.
absl::StatusOr<std::vector<std::string>> ListDirectory(const Path& directory);
absl::Status SyncDirectory(const Path& directory);
// OK if `directory` exists.
absl::Status CreateDirectory(const Path& directory, mode_t mode = S_IRWXU);
// Like mkdir -p, and syncs each new directory entry.
absl::Status CreateDirectories(const Path& directory);

// OK if `path` does not exist.
absl::Status RemoveRecursively(const Path& path);

enum class Overwrite { kNo, kYes };
absl::Status RenameFile(const Path& from, const Path& to, Overwrite overwrite);
absl::Status ExchangeAtomically(const Path& a, const Path& b);

// Preserves the file at `path` as PATH.bak, or PATH.N.bak if that exists, and returns that path.
// The file also stays at `path`, unless the file system has no hard links.
absl::StatusOr<Path> CreateBackup(const Path& path);

}  // namespace parityd::cli
