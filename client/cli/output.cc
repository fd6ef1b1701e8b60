#include "client/cli/output.h"

#include <algorithm>
#include <array>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace parityd::cli {
namespace {

std::string DumpJson(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

// Counts code points, which is the width of accented letters.
size_t GetDisplayWidth(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string Quote(std::string_view text) { return DumpJson(text, /*indent=*/-1); }

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  while (amount >= 1024) {
    amount /= 1024;
    ++unit;
  }
  return absl::StrFormat("%.4g %s", amount, kUnits[unit]);
}

std::string FormatCount(uint64_t count, std::string_view noun) {
  return absl::StrFormat("%d %s%s", count, noun, count == 1 ? "" : "s");
}

void PrintLine(std::string_view line) { std::cout << EscapeControls(line) << '\n'; }

void PrintNote(std::string_view line) {
  std::cerr << absl::StrCat("parityctl: ", EscapeControls(line), "\n");
}

void PrintTable(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], GetDisplayWidth(EscapeControls(row[i].text)));
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string text = EscapeControls(row[i].text);
      absl::StrAppend(&line, ColorizeText(text, row[i].color),
                      std::string(widths[i] - GetDisplayWidth(text) + 2, ' '));
    }
    std::cout << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

void PrintJson(const Json& json) { std::cout << DumpJson(json, /*indent=*/2) << '\n'; }

void PrintJsonOnOneLine(const Json& json) { PrintLine(DumpJson(json, /*indent=*/-1)); }

}  // namespace parityd::cli
