#include "client/cli/io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/output.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace parityd::cli {

absl::Status MakeFileError(const std::string& action, const std::string& path, int error) {
  // The block layer reports a medium error as ENODATA; file systems report their own checksum
  // failures as EBADMSG or EUCLEAN.
  const bool is_media_error =
      error == EIO || error == ENODATA || error == EBADMSG || error == EUCLEAN;
  return {is_media_error ? absl::StatusCode::kDataLoss : absl::ErrnoToStatusCode(error),
          absl::StrFormat("cannot %s %s: %s", action, Quote(path),
                          std::generic_category().message(error))};
}

absl::StatusOr<File> File::Open(const std::string& path, int flags) {
  // Without O_NONBLOCK, opening a FIFO blocks.
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, S_IRUSR | S_IWUSR);
  if (descriptor < 0) return MakeFileError("open", path);
  return File(descriptor, path);
}

absl::Status File::ReadAt(uint64_t offset, MutableBytes bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pread(descriptor(), &bytes[done], bytes.size() - done, offset + done);
    if (count < 0) return MakeFileError("read", path_);
    if (count == 0) {
      return absl::DataLossError(absl::StrFormat(
          "cannot read %s: unexpected end of file at offset %d", Quote(path_), offset + done));
    }
    done += count;
  }
  return absl::OkStatus();
}

absl::Status File::WriteAt(uint64_t offset, Bytes bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor(), &bytes[done], bytes.size() - done, offset + done);
    if (count < 0) return MakeFileError("write", path_);
    done += count;
  }
  return absl::OkStatus();
}

absl::Status File::ReadInChunks(absl::FunctionRef<void(Bytes)> consume) const {
  ASSIGN_OR_RETURN(const struct stat metadata, Stat());
  const uint64_t size = metadata.st_size;
  std::vector<uint8_t> chunk;
  for (uint64_t offset = 0; offset < size; offset += chunk.size()) {
    chunk.resize(std::min(size - offset, kMiB));
    RETURN_IF_ERROR(ReadAt(offset, chunk));
    consume(chunk);
  }
  return absl::OkStatus();
}

absl::StatusOr<struct stat> File::Stat() const {
  struct stat metadata;
  if (fstat(descriptor(), &metadata) != 0) return MakeFileError("stat", path_);
  return metadata;
}

absl::Status File::Sync() const {
  return fsync(descriptor()) == 0 ? absl::OkStatus() : MakeFileError("sync", path_);
}

absl::Status File::SyncFileSystem() const {
  return syncfs(descriptor()) == 0 ? absl::OkStatus() : MakeFileError("sync", path_);
}

absl::Status File::Lock() const {
  const bool locked = flock(descriptor(), LOCK_EX | LOCK_NB) == 0;
  if (!locked && errno != EWOULDBLOCK) return MakeFileError("lock", path_);
  // The previous holder may have renamed or removed the file after this process opened it.
  ASSIGN_OR_RETURN(const struct stat opened, Stat());
  struct stat current;
  if (!locked || stat(path_.c_str(), &current) != 0 || current.st_ino != opened.st_ino) {
    return absl::AbortedError(Quote(path_) + " is locked by another parityctl process");
  }
  return absl::OkStatus();
}

absl::Status File::Close() {
  return close(descriptor_.Release()) == 0 ? absl::OkStatus() : MakeFileError("close", path_);
}

bool Exists(const Path& path) {
  struct stat metadata;
  return lstat(path.c_str(), &metadata) == 0;
}

bool IsSymlink(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_symlink(path, ignored);
}

absl::StatusOr<Path> ResolvePath(const std::string& path) {
  std::error_code error;
  Path resolved = std::filesystem::absolute(path, error);
  if (!error) resolved = std::filesystem::weakly_canonical(resolved, error);
  if (error) return MakeFileError("resolve", path, error.value());
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

absl::StatusOr<Path> ResolveLinkTarget(const Path& link) {
  constexpr int kMaxLinkDepth = 40;
  Path path = link;
  for (int depth = 0; IsSymlink(path); ++depth) {
    std::error_code error;
    path = path.parent_path() / std::filesystem::read_symlink(path, error);
    if (error || depth == kMaxLinkDepth) {
      return MakeFileError("resolve", link, error ? error.value() : ELOOP);
    }
  }
  return ResolvePath(path);
}

absl::StatusOr<std::vector<std::string>> ListDirectory(const Path& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return MakeFileError("list", directory, error.value());
  std::ranges::sort(names);
  return names;
}

absl::Status SyncDirectory(const Path& directory) {
  ASSIGN_OR_RETURN(const File file, File::Open(directory, O_RDONLY | O_DIRECTORY));
  return file.Sync();
}

absl::Status CreateDirectory(const Path& directory, mode_t mode) {
  if (mkdir(directory.c_str(), mode) == 0 || errno == EEXIST) return absl::OkStatus();
  return MakeFileError("create", directory);
}

absl::Status CreateDirectories(const Path& directory) {
  if (!directory.has_relative_path() || Exists(directory)) return absl::OkStatus();
  RETURN_IF_ERROR(CreateDirectories(directory.parent_path()));
  RETURN_IF_ERROR(CreateDirectory(directory, ACCESSPERMS));
  return SyncDirectory(directory / "..");
}

absl::Status RemoveRecursively(const Path& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  return error ? MakeFileError("remove", path, error.value()) : absl::OkStatus();
}

absl::Status RenameFile(const Path& from, const Path& to, Overwrite overwrite) {
  if (overwrite == Overwrite::kNo) {
    if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) {
      return absl::OkStatus();
    }
    // NFS lacks RENAME_NOREPLACE: fall back to a non-atomic check.
    if (errno != EINVAL) return MakeFileError("create", to);
    if (Exists(to)) return MakeFileError("create", to, EEXIST);
  }
  return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : MakeFileError("create", to);
}

absl::Status ExchangeAtomically(const Path& a, const Path& b) {
  if (renameat2(AT_FDCWD, a.c_str(), AT_FDCWD, b.c_str(), RENAME_EXCHANGE) != 0) {
    return MakeFileError("atomically replace", b);
  }
  return absl::OkStatus();
}

absl::StatusOr<Path> CreateBackup(const Path& path) {
  Path backup = path.native() + ".bak";
  // An interrupted run may have linked the same file already.
  std::error_code ignored;
  for (int number = 1;
       IsSymlink(backup) || (Exists(backup) && !std::filesystem::equivalent(path, backup, ignored));
       ++number) {
    backup = absl::StrCat(path.native(), ".", number, ".bak");
  }
  if (!Exists(backup) && link(path.c_str(), backup.c_str()) != 0) {
    if (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS) {
      return MakeFileError("create", backup);
    }
    RETURN_IF_ERROR(RenameFile(path, backup, Overwrite::kNo));
  }
  RETURN_IF_ERROR(SyncDirectory(path.parent_path()));
  return backup;
}

}  // namespace parityd::cli
