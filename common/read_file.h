#pragma once

#include <cerrno>
#include <fstream>
#include <sstream>
#include <string>

#include "absl/status/statusor.h"

namespace parityd {

// For small files, such as configuration and certificates. Errors name `path`.
inline absl::StatusOr<std::string> ReadFileToString(const std::string& path) {
  std::ifstream file(path);
  file.peek();  // A directory opens, and fails only when read.
  if (!file) return absl::ErrnoToStatus(errno, "cannot read " + path);
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

}  // namespace parityd
