// Derives the permissions of an output, so that it is never more accessible than its inputs.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "client/cli/io/file.h"

namespace parityd::cli {

struct Permissions {
  mode_t mode = S_IRUSR | S_IWUSR;
  // If unset, a new file keeps the owner or group that it was created with.
  std::optional<uid_t> owner;
  std::optional<gid_t> group;
  std::string acl;  // The POSIX access ACL as an extended attribute; empty if there is none.
};

// The access that all of `paths` grant, following symbolic links. Paths that cannot be examined are
// skipped; nullopt if none is left.
std::optional<Permissions> ReadCommonPermissions(const std::vector<std::string>& paths);

// `base` without the access that `limit` denies.
Permissions RestrictPermissions(Permissions base, const Permissions& limit);

// The common permissions of `replaced_paths`, or 0666 less the umask if none exists, restricted to
// those of `source`.
Permissions ChooseOutputPermissions(const std::vector<std::string>& replaced_paths,
                                    const Permissions& source);

// For a new directory that holds files with `file_permissions`.
Permissions GetDirectoryPermissions(Permissions file_permissions);

// `file` must be accessible only to its owner. If the group or the ACL cannot be set, the mode is
// reduced to compensate.
absl::Status ApplyPermissions(const File& file, const Permissions& permissions);

}  // namespace parityd::cli
