#include "client/cli/io/permissions.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "common/status_macros.h"

namespace parityd::cli {
namespace {

constexpr char kAclAttribute[] = "system.posix_acl_access";
constexpr mode_t kGroupAndOtherBits = S_IRWXG | S_IRWXO;

// The mode that is safe under any group: group and others get only what both have.
mode_t ToGroupIndependentMode(mode_t mode) {
  const mode_t common = mode & (mode >> 3) & S_IRWXO;
  return (mode & ~kGroupAndOtherBits) | common << 3 | common;
}

bool DependsOnGroup(const Permissions& permissions) {
  return !permissions.acl.empty() || ToGroupIndependentMode(permissions.mode) != permissions.mode;
}

mode_t AddExecuteWhereReadable(mode_t mode) {
  return mode | (mode & (S_IRUSR | S_IRGRP | S_IROTH)) >> 2;
}

std::optional<Permissions> ReadPermissions(const std::string& path) {
  struct stat metadata;
  if (stat(path.c_str(), &metadata) != 0) return std::nullopt;
  // New content never inherits the set-user-ID and set-group-ID bits of a file.
  Permissions permissions = {
      metadata.st_mode & (S_ISDIR(metadata.st_mode) ? ALLPERMS : ACCESSPERMS), metadata.st_uid,
      metadata.st_gid};
  const ssize_t size = getxattr(path.c_str(), kAclAttribute, nullptr, 0);
  if (size == 0 || (size < 0 && (errno == ENODATA || errno == EOPNOTSUPP))) return permissions;
  permissions.acl.resize(size < 0 ? 0 : size);
  if (size < 0 || getxattr(path.c_str(), kAclAttribute, permissions.acl.data(), size) != size) {
    permissions.mode &= ~kGroupAndOtherBits;
    permissions.acl.clear();
  }
  return permissions;
}

}  // namespace

std::optional<Permissions> ReadCommonPermissions(const std::vector<std::string>& paths) {
  std::optional<Permissions> common;
  for (const std::string& path : paths) {
    if (const auto permissions = ReadPermissions(path)) {
      common = common ? RestrictPermissions(*common, *permissions) : *permissions;
    }
  }
  return common;
}

Permissions RestrictPermissions(Permissions base, const Permissions& limit) {
  // An owner can always grant itself access.
  const bool is_public = (ToGroupIndependentMode(limit.mode) & S_IROTH) != 0 && limit.acl.empty();
  if (base.owner != limit.owner && !is_public) base.owner.reset();
  if (!base.group && DependsOnGroup(limit)) {
    base.group = limit.group;
    base.acl = limit.acl;
  }
  mode_t allowed = AddExecuteWhereReadable(limit.mode);
  if (base.acl != limit.acl || (!base.acl.empty() && base.group != limit.group)) {
    // The mode does not show which users an ACL excludes.
    base.acl.clear();
    allowed &= S_IRWXU;
  } else if (base.group != limit.group) {
    allowed = ToGroupIndependentMode(allowed);
  }
  base.mode &= allowed;
  return base;
}

Permissions ChooseOutputPermissions(const std::vector<std::string>& replaced_paths,
                                    const Permissions& source) {
  const mode_t mask = umask(ACCESSPERMS);
  umask(mask);
  const Permissions defaults = {.mode = DEFFILEMODE & ~mask};
  return RestrictPermissions(ReadCommonPermissions(replaced_paths).value_or(defaults), source);
}

Permissions GetDirectoryPermissions(Permissions file_permissions) {
  file_permissions.mode = AddExecuteWhereReadable(file_permissions.mode) | S_IRWXU;
  file_permissions.acl.clear();
  return file_permissions;
}

absl::Status ApplyPermissions(const File& file, const Permissions& permissions) {
  const int descriptor = file.descriptor();
  ASSIGN_OR_RETURN(const struct stat metadata, file.Stat());
  const uid_t owner = permissions.owner.value_or(metadata.st_uid);
  const gid_t group = permissions.group.value_or(metadata.st_gid);
  // Only root may change the owner, but any member may change the group.
  const bool has_group = (owner == metadata.st_uid && group == metadata.st_gid) ||
                         fchown(descriptor, owner, group) == 0 ||
                         fchown(descriptor, static_cast<uid_t>(-1), group) == 0;

  mode_t mode = permissions.mode | S_IRUSR | (metadata.st_mode & S_ISGID);
  if (!has_group) mode = ToGroupIndependentMode(mode);
  if (const std::string& acl = permissions.acl; !acl.empty()) {
    if (!has_group || fsetxattr(descriptor, kAclAttribute, acl.data(), acl.size(), 0) != 0) {
      mode &= ~kGroupAndOtherBits;
    }
  } else if (ToGroupIndependentMode(mode) != mode) {
    // The group bits would also enable the entries inherited from the directory's default ACL.
    if (fremovexattr(descriptor, kAclAttribute) != 0 && errno != ENODATA && errno != EOPNOTSUPP) {
      mode = ToGroupIndependentMode(mode);
    }
  }
  // A file system without modes, such as FAT, rejects the change.
  if (fchmod(descriptor, mode) == 0 || errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS) {
    return absl::OkStatus();
  }
  return MakeFileError("chmod", file.path());
}

}  // namespace parityd::cli
