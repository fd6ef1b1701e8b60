#include "client/cli/io/staged_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "client/cli/io/sha256.h"
#include "client/cli/output.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

// While the marker exists, the target may be the output of an interrupted run.
Path GetMarkerPath(const Path& target) { return GetStagingPath(target) += ".unfinished"; }

absl::Status MakeFileExistsError(const Path& target) {
  return absl::AlreadyExistsError(Quote(target.native()) + " exists; use --force to replace it");
}

absl::StatusOr<Digest> HashFile(const Path& path) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  Sha256 hash;
  RETURN_IF_ERROR(file.ReadInChunks([&](Bytes chunk) { hash.Update(chunk); }));
  return hash.Finish();
}

}  // namespace

absl::StatusOr<bool> HaveSameContent(const Path& a, const Path& b) {
  ASSIGN_OR_RETURN(const Digest digest_a, HashFile(a));
  ASSIGN_OR_RETURN(const Digest digest_b, HashFile(b));
  return digest_a == digest_b;
}

Path GetStagingPath(const Path& target) {
  // Hashed, because the prefix and the name together may exceed NAME_MAX.
  const std::string name = target.filename();
  const Digest digest =
      Sha256::Compute({reinterpret_cast<const uint8_t*>(name.data()), name.size()});
  return target.parent_path() / (kStagingPrefix + FormatHex(Bytes(digest).first(8)));
}

absl::StatusOr<std::unique_ptr<StagedFile>> StagedFile::Create(const Path& target,
                                                               Overwrite overwrite) {
  if (struct stat metadata; lstat(target.c_str(), &metadata) == 0) {
    if (!S_ISREG(metadata.st_mode)) {
      return absl::FailedPreconditionError(Quote(target.native()) + " is not a regular file");
    }
    if (overwrite == Overwrite::kNo && !Exists(GetMarkerPath(target))) {
      return MakeFileExistsError(target);
    }
  }
  const Path staging = GetStagingPath(target);
  if (Exists(staging)) {
    // The lock succeeds only if the process that created the file has exited.
    const int flags = access(staging.c_str(), W_OK) == 0 ? O_WRONLY : O_RDONLY;
    ASSIGN_OR_RETURN(const File leftover, File::Open(staging, flags));
    RETURN_IF_ERROR(leftover.Lock());
    RETURN_IF_ERROR(RemoveRecursively(staging));
  }
  ASSIGN_OR_RETURN(File file, File::Open(staging, O_WRONLY | O_CREAT | O_EXCL));
  RETURN_IF_ERROR(file.Lock());
  return std::unique_ptr<StagedFile>(new StagedFile(target, overwrite, std::move(file)));
}

// NOLINTNEXTLINE(bugprone-exception-escape): Quote replaces invalid UTF-8 and does not throw.
StagedFile::~StagedFile() {
  if (published_) return;
  if (!Exists(target_)) RemoveRecursively(GetMarkerPath(target_)).IgnoreError();
  RemoveRecursively(file_.path()).IgnoreError();
}

absl::Status StagedFile::Publish(const Permissions& permissions) {
  RETURN_IF_ERROR(ApplyPermissions(file_, permissions));
  RETURN_IF_ERROR(file_.Sync());
  RETURN_IF_ERROR(RenameToTarget());
  published_ = true;
  RETURN_IF_ERROR(SyncDirectory(target_.parent_path()));
  return RemoveRecursively(GetMarkerPath(target_));
}

absl::Status StagedFile::RenameToTarget() {
  if (overwrite_ == Overwrite::kYes) return RenameFile(file_.path(), target_, Overwrite::kYes);
  if (Exists(target_)) {
    if (!Exists(GetMarkerPath(target_))) return MakeFileExistsError(target_);
    ASSIGN_OR_RETURN(const bool is_identical, HaveSameContent(target_, file_.path()));
    return is_identical ? RemoveRecursively(file_.path()) : MakeFileExistsError(target_);
  }
  RETURN_IF_ERROR(CreateDirectory(GetMarkerPath(target_)));
  return RenameFile(file_.path(), target_, Overwrite::kNo);
}

}  // namespace parityd::cli
