#include "server/config/config_file.h"

#include <toml++/toml.h>

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/read_file.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

// The value as a flag argument; nullopt for a table, an array or a date.
std::optional<std::string> FormatScalar(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* boolean = node.as_boolean()) return boolean->get() ? "true" : "false";
  if (const auto* integer = node.as_integer()) return absl::StrCat(integer->get());
  if (const auto* number = node.as_floating_point()) return absl::StrFormat("%f", number->get());
  return std::nullopt;
}

absl::StatusOr<toml::table> ParseTomlFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFileToString(path));
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    return InvalidArgument(
        "%s: line %d: invalid TOML: %s (expected KEY = VALUE, with strings in quotes)", path,
        error.source().begin.line, std::string(error.description()));
  }
}

}  // namespace

absl::StatusOr<ConfigEntries> ReadConfigFile(const std::string& path) {
  ASSIGN_OR_RETURN(const toml::table table, ParseTomlFile(path));
  ConfigEntries entries;
  for (const auto& [name, node] : table) {
    const std::string key =
        absl::StrReplaceAll(absl::AsciiStrToLower(std::string(name.str())), {{"_", "-"}});
    const auto [entry, is_new] = entries.try_emplace(key);
    if (!is_new) return InvalidArgument("%s: \"%s\" is set twice", path, key);
    const toml::array* array = node.as_array();
    for (size_t i = 0; i < (array != nullptr ? array->size() : 1); ++i) {
      const std::optional<std::string> value = FormatScalar(array != nullptr ? (*array)[i] : node);
      if (!value) {
        return InvalidArgument(
            "%s: line %d: \"%s\" must be a string, number, boolean or array of those", path,
            node.source().begin.line, key);
      }
      entry->second.push_back(*value);
    }
  }
  return entries;
}

}  // namespace parityd
