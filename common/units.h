// Parsers for sizes and durations in flags and configuration files.
#pragma once

#include <CLI/Error.hpp>
#include <CLI/Validators.hpp>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/time/time.h"

namespace parityd {

inline constexpr char kSizeExample[] = "a whole size such as 4096, 1536MiB or 8GB";
inline constexpr char kTimeExample[] = "a time such as 30, 500ms or 2m";

inline std::optional<uint64_t> ParseSize(std::string text) {
  absl::StripAsciiWhitespace(&text);
  // CLI11 would wrap a negative number and parse 010 as octal.
  if (text.empty() || !absl::ascii_isdigit(text[0])) return std::nullopt;
  while (text[0] == '0' && absl::ascii_isdigit(text[1])) text.erase(0, 1);
  uint64_t bytes = 0;
  try {
    const std::string error = CLI::AsSizeValue(/*kb_is_1000=*/true)(text);
    if (error.empty() && absl::SimpleAtoi(text, &bytes)) return bytes;
    return std::nullopt;
  } catch (const CLI::ValidationError&) {
    return std::nullopt;
  }
}

// A number without a unit is in seconds. Negative durations are rejected.
inline std::optional<absl::Duration> ParseTime(const std::string& text) {
  const std::string normalized = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  absl::Duration duration;
  const bool parsed = absl::ParseDuration(normalized, &duration) ||
                      absl::ParseDuration(normalized + "s", &duration);
  return parsed && duration >= absl::ZeroDuration() ? std::optional(duration) : std::nullopt;
}

}  // namespace parityd
