// A file that appears under its final name only when it is complete.
#pragma once

#include <memory>
#include <utility>

#include "client/cli/io/file.h"
#include "client/cli/io/permissions.h"

namespace parityd::cli {

// A sibling of `target`. It is deterministic, so a run finds the leftovers of a killed one.
Path GetStagingPath(const Path& target);

absl::StatusOr<bool> HaveSameContent(const Path& a, const Path& b);

// If the process is killed, the target is either unchanged or complete, and the next run with the
// same target cleans up and finishes.
class StagedFile {
 public:
  // ALREADY_EXISTS if `target` exists and `overwrite` is kNo. ABORTED if another process is staging
  // the same target.
  static absl::StatusOr<std::unique_ptr<StagedFile>> Create(const Path& target,
                                                            Overwrite overwrite);
  // Discards the file unless it was published.
  ~StagedFile();

  // Accessible only to its owner until Publish.
  const File& file() const { return file_; }

  // Syncs the file and renames it to the target.
  absl::Status Publish(const Permissions& permissions);

 private:
  StagedFile(Path target, Overwrite overwrite, File locked_file)
      : target_(std::move(target)), overwrite_(overwrite), file_(std::move(locked_file)) {}

  absl::Status RenameToTarget();

  Path target_;
  Overwrite overwrite_;
  File file_;
  bool published_ = false;
};

}  // namespace parityd::cli
