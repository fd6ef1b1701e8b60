// Access to more files than the descriptor limit allows.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cli/io/file.h"

namespace parityd::cli {

// Raises the soft RLIMIT_NOFILE if possible, and returns the number of descriptors for one pool: a
// third of those available, which leaves the same number for files outside the pools.
size_t ReservePoolDescriptors();

// Keeps as many files open as RLIMIT_NOFILE allows, and reopens the others on each use.
// Thread-safe. At most two pools may exist at a time.
class FilePool {
 public:
  using Operation = absl::FunctionRef<absl::Status(const File&)>;

  // `names` are existing files, absolute or relative to `directory`. `flags` are those of open(2).
  FilePool(Path directory, std::vector<std::string> names, int flags);

  absl::Status UseFile(size_t index, Operation operation) const {
    return UseFile(index, flags_, operation);
  }
  // Needs no write permission on the file.
  absl::Status SyncFile(size_t index) const;

 private:
  absl::Status UseFile(size_t index, int flags, Operation operation) const;

  Path directory_;
  std::vector<std::string> names_;
  int flags_;
  std::vector<File> open_files_;  // A prefix of `names_`.
};

}  // namespace parityd::cli
