#include "client/cli/io/input_file.h"

#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <utility>
#include <vector>

#include "client/cli/io/interrupts.h"
#include "client/cli/output.h"
#include "common/arithmetic.h"
#include "common/crc32c.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

// The coarsest timestamp resolution of a Linux file system (FAT).
constexpr time_t kTimestampResolutionSeconds = 2;

// The kernel grants a read lease only if no process has the file open or mapped for writing. It
// also denies one to other users than the owner, and on most network file systems.
bool HasNoWriter(const File& file) {
  // A lease break would otherwise send SIGIO, which terminates the process.
  return fcntl(file.descriptor(), F_SETSIG, SIGURG) == 0 &&
         fcntl(file.descriptor(), F_SETLEASE, F_RDLCK) == 0 &&
         fcntl(file.descriptor(), F_SETLEASE, F_UNLCK) == 0;
}

bool IsSameTime(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

}  // namespace

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::Open(const std::string& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(const struct stat metadata, file.Stat());
  if (!S_ISREG(metadata.st_mode)) {
    return absl::InvalidArgumentError(Quote(path) + " is not a regular file");
  }
  return std::unique_ptr<InputFile>(new InputFile(std::move(file), metadata));
}

// A write leaves ctime unchanged if it goes through an existing mapping, or falls in the same
// timestamp tick as the previous write.
InputFile::InputFile(File file, const struct stat& metadata)
    : file_(std::move(file)),
      initial_metadata_(metadata),
      ctime_reveals_writes_(metadata.st_ctime + kTimestampResolutionSeconds < std::time(nullptr) &&
                            HasNoWriter(file_)) {}

absl::Status InputFile::ReadAt(uint64_t offset, MutableBytes bytes) {
  if (bytes.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(file_.ReadAt(offset, bytes));
  crc_ ^= CrcShift(static_cast<int64_t>(size() - offset - bytes.size()))(Crc32c(bytes));
  return absl::OkStatus();
}

absl::Status InputFile::CheckUnchanged(ThreadPool& pool) {
  absl::Status changed = absl::AbortedError(Quote(file_.path()) + " changed while it was read");
  ASSIGN_OR_RETURN(const struct stat metadata, file_.Stat());
  // Files in /proc are longer than their st_size.
  uint8_t byte = 0;
  if (metadata.st_size != initial_metadata_.st_size || file_.ReadAt(size(), {&byte, 1}).ok() ||
      !IsSameTime(metadata.st_mtim, initial_metadata_.st_mtim)) {
    return changed;
  }
  if (ctime_reveals_writes_ && IsSameTime(metadata.st_ctim, initial_metadata_.st_ctim) &&
      HasNoWriter(file_)) {
    return absl::OkStatus();
  }

  const uint32_t expected_crc = crc_.exchange(0);
  const InterruptCatcher catcher;
  RETURN_IF_ERROR(pool.ForEach(DivideUp(size(), kMiB), [&](size_t chunk) {
    RETURN_IF_ERROR(catcher.CheckNotInterrupted());
    std::vector<uint8_t> buffer(std::min(kMiB, size() - chunk * kMiB));
    return ReadAt(chunk * kMiB, buffer);
  }));
  return crc_ == expected_crc ? absl::OkStatus() : changed;
}

}  // namespace parityd::cli
