// Flag declarations, from which parsing, --help and bash completion are derived.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/time/time.h"

namespace parityd::cli {

// A value that may be written with a unit, such as 64KiB.
struct ByteSize {
  uint64_t bytes = 0;
};

// One of a fixed set of values, matched case-insensitively.
struct Choice {
  std::vector<std::string> words;  // In lower case.
  size_t chosen = 0;

  const std::string& word() const { return words[chosen]; }
};

// A name or an address. Unlike a path, it is stripped of surrounding whitespace, such as the
// carriage return from a script with CRLF line endings.
struct Trimmed {
  std::string* text;
};

// A flag with an optional duration: --wait or --wait=30s.
struct TimeLimit {
  absl::Duration default_limit;
  std::optional<absl::Duration> limit;
};

struct Flag {
  std::string name;  // "--name", or "NAME" for a positional argument.
  std::string help;
  // Holds the default, and receives the value. It must outlive the command's `run`.
  std::variant<bool*, uint32_t*, double*, ByteSize*, Choice*, absl::Duration*, TimeLimit*,
               std::string*, Trimmed, std::vector<std::string>*>
      value;
  bool required = false;
};

}  // namespace parityd::cli
