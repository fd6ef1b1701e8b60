#pragma once

#include <string_view>

namespace parityd::kernel {

// The text of a file in this directory, embedded at build time. Empty for an unknown name.
std::string_view Source(std::string_view file_name);

}  // namespace parityd::kernel
