// Text, tables and JSON. Reports go to standard output; notes and errors to standard error.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/terminal.h"

namespace parityd::cli {

// `text` in double quotes, with control characters escaped and invalid UTF-8 replaced.
std::string Quote(std::string_view text);

// Such as "512 B", "64 KiB" or "1.5 GiB".
std::string FormatBytes(uint64_t bytes);
// Such as "1 shard" or "3 shards".
std::string FormatCount(uint64_t count, std::string_view noun);

// These and PrintTable escape control characters.
void PrintLine(std::string_view line);
void PrintNote(std::string_view line);

struct Cell {
  Cell(std::string cell_text, Color cell_color = Color::kPlain)
      : text(std::move(cell_text)), color(cell_color) {}
  Cell(const char* cell_text) : text(cell_text) {}

  std::string text;
  Color color = Color::kPlain;
};

// Aligns the columns. A header is an ordinary first row.
using Table = std::vector<std::vector<Cell>>;
void PrintTable(const Table& rows);

using Json = nlohmann::ordered_json;
// Invalid UTF-8 is replaced, and a number that is not finite becomes null.
void PrintJson(const Json& json);
void PrintJsonOnOneLine(const Json& json);

}  // namespace parityd::cli
