#pragma once

#include <cstdlib>
#include <string>

namespace parityd {

// Returns `default_value` if the variable is unset or empty.
inline std::string GetEnvironmentVariable(const std::string& name, const char* default_value = "") {
  const char* value = std::getenv(name.c_str());
  return value != nullptr && *value != '\0' ? value : default_value;
}

}  // namespace parityd
