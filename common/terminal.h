// Terminal output helpers for parityd and parityctl.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "common/environment.h"

namespace parityd {

// Escapes control characters as JSON does, so that `text` cannot inject escape sequences or lines.
inline std::string EscapeControls(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    const auto next = static_cast<uint8_t>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte < 0x20 || byte == 0x7f) {
      absl::StrAppendFormat(&escaped, "\\u%04x", byte);
    } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // U+0080 to U+009F, in UTF-8.
      absl::StrAppendFormat(&escaped, "\\u%04x", next);
      ++i;
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

// Whether `fd` is a terminal that supports escape sequences.
inline bool IsSmartTerminal(int fd) {
  return isatty(fd) == 1 && GetEnvironmentVariable("TERM") != "dumb";
}

enum class Color { kPlain = 0, kRed = 31, kGreen = 32, kYellow = 33 };

// True on a terminal, unless NO_COLOR is set and not empty.
inline bool ShouldUseColor(int fd) {
  return GetEnvironmentVariable("NO_COLOR").empty() && IsSmartTerminal(fd);
}

// Adds color codes if standard output supports them.
inline std::string ColorizeText(std::string text, Color color) {
  if (color == Color::kPlain || !ShouldUseColor(STDOUT_FILENO)) return text;
  return absl::StrFormat("\033[%dm%s\033[0m", static_cast<int>(color), text);
}

}  // namespace parityd
