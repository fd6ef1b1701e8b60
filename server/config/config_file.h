#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace parityd {

using ConfigEntries = std::map<std::string, std::vector<std::string>>;

// The values of each key in a TOML file, as flag arguments. Keys are normalized to flag names:
// lower case, with hyphens. Errors name `path`.
absl::StatusOr<ConfigEntries> ReadConfigFile(const std::string& path);

}  // namespace parityd
