#pragma once

#include <string>

#include "absl/strings/escaping.h"

namespace parityd {

// Formats 16 bytes as `nvidia-smi -L` does.
inline std::string FormatGpuUuid(const std::string& uuid) {
  std::string text = absl::BytesToHexString(uuid);
  for (const size_t position : {20, 16, 12, 8}) {
    if (position < text.size()) text.insert(position, "-");
  }
  return "GPU-" + text;
}

}  // namespace parityd
