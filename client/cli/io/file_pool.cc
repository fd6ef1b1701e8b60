#include "client/cli/io/file_pool.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>

#include "common/status_macros.h"

namespace parityd::cli {

size_t ReservePoolDescriptors() {
  constexpr rlim_t kMaxDescriptors = 16384;
  constexpr rlim_t kReservedDescriptors = 128;  // Connections, and one reopened file per thread.
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised = {std::min(kMaxDescriptors, limit.rlim_max), limit.rlim_max};
  if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const rlim_t total = std::clamp(limit.rlim_cur, kReservedDescriptors, kMaxDescriptors);
  return (total - kReservedDescriptors) / 3;
}

FilePool::FilePool(Path directory, std::vector<std::string> names, int flags)
    : directory_(std::move(directory)), names_(std::move(names)), flags_(flags) {
  const size_t count = std::min(names_.size(), ReservePoolDescriptors());
  for (size_t index = 0; index < count; ++index) {
    absl::StatusOr<File> file = File::Open(directory_ / names_[index], flags_);
    if (!file.ok()) break;  // UseFile retries and reports the error.
    open_files_.push_back(*std::move(file));
  }
}

absl::Status FilePool::SyncFile(size_t index) const {
  return UseFile(index, O_RDONLY, [](const File& file) { return file.Sync(); });
}

absl::Status FilePool::UseFile(size_t index, int flags, Operation operation) const {
  if (index < open_files_.size()) return operation(open_files_[index]);
  ASSIGN_OR_RETURN(File file, File::Open(directory_ / names_[index], flags));
  RETURN_IF_ERROR(operation(file));
  return file.Close();
}

}  // namespace parityd::cli
