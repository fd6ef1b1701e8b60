// What the fuzz targets share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

namespace parityd::fuzzing {

// Each target defines these two.
std::vector<std::string> MakeSeeds();
void RunInput(std::string_view input);

inline void Require(bool condition,
                    std::source_location location = std::source_location::current()) {
  if (condition) return;
  std::fprintf(stderr, "%s:%u: requirement failed\n", location.file_name(), location.line());
  std::abort();
}

}  // namespace parityd::fuzzing
