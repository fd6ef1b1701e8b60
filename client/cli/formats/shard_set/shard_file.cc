#include "client/cli/formats/shard_set/shard_file.h"

#include <fcntl.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/cli/output.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

constexpr uint64_t kMaxAppendedBytes = kMiB;

// The bytes from `offset` on, zero-extended.
FooterBytes CopyFooterBytes(std::string_view tail, size_t offset) {
  FooterBytes bytes = {};
  std::ranges::copy(tail.substr(offset, kFooterBytes), bytes.begin());
  return bytes;
}

// Accepts only a footer that is at the offset given by its own layout, which rules out the footers
// of shard files that are part of the payload.
absl::Status SearchForFooter(const File& file, ShardFileInfo& info) {
  std::string tail(std::min(info.size, kMaxAppendedBytes + kFooterBytes), '\0');
  const uint64_t tail_offset = info.size - tail.size();
  RETURN_IF_ERROR(file.ReadAt(tail_offset, {reinterpret_cast<uint8_t*>(tail.data()), tail.size()}));
  const auto accept = [&](const Footer& footer, size_t offset) {
    if (footer.layout.footer_offset() != tail_offset + offset) return false;
    info.footer = footer;
    info.footer_offset = tail_offset + offset;
    info.has_other_content = tail.find_first_not_of(std::string_view("\0\r\n", 3),
                                                    offset + kFooterBytes) != std::string::npos;
    return true;
  };

  for (size_t length = kFooterBytes - kFooterMagic.size();
       length <= std::min<size_t>(kFooterBytes, tail.size()); ++length) {
    const auto footer = RecoverFooter(CopyFooterBytes(tail, tail.size() - length));
    if (footer && accept(*footer, tail.size() - length)) return absl::OkStatus();
  }
  const std::string_view magic(kFooterMagic.data(), kFooterMagic.size());
  const size_t magic_offset = kFooterBytes - magic.size();
  for (size_t found = tail.rfind(magic); found != std::string::npos && found >= magic_offset;
       found = tail.rfind(magic, found - 1)) {
    const auto footer = ParseFooter(CopyFooterBytes(tail, found - magic_offset));
    if (footer.ok() && accept(*footer, found - magic_offset)) break;
    if (absl::IsUnimplemented(footer.status())) info.trailer_status = footer.status();
  }
  return absl::OkStatus();
}

}  // namespace

std::string FormatShardName(uint32_t index, uint32_t alternative) {
  return alternative == 0 ? absl::StrFormat("%05d.shard", index)
                          : absl::StrFormat("%05d.%d.shard", index, alternative);
}

std::optional<uint32_t> ParseShardName(const std::string& name) {
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '.');
  uint32_t index = 0;
  uint32_t alternative = 0;
  if (!absl::SimpleAtoi(parts[0], &index) ||
      (parts.size() == 3 && !absl::SimpleAtoi(parts[1], &alternative)) ||
      name != FormatShardName(index, alternative)) {
    return std::nullopt;
  }
  return index;
}

bool HasShardExtension(const std::string& name) { return absl::EndsWithIgnoreCase(name, ".shard"); }

absl::StatusOr<ShardFileInfo> ExamineShardFile(const Path& path) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(const struct stat metadata, file.Stat());
  ShardFileInfo info = {.size = static_cast<uint64_t>(metadata.st_size)};
  FooterBytes bytes = {};
  if (info.size >= kFooterBytes) RETURN_IF_ERROR(file.ReadAt(info.size - kFooterBytes, bytes));
  const absl::StatusOr<Footer> footer = ParseFooter(bytes);
  info.trailer_status = footer.status();
  if (footer.ok()) {
    info.footer = *footer;
    info.footer_offset = info.size - kFooterBytes;
    info.has_other_content = info.footer_offset > footer->layout.footer_offset();
  } else if (!absl::IsUnimplemented(footer.status())) {
    RETURN_IF_ERROR(SearchForFooter(file, info));
  }
  if (info.footer && info.size != info.footer->layout.shard_file_bytes()) {
    info.trailer_status = absl::DataLossError(absl::StrFormat(
        "size is %d bytes, expected %d", info.size, info.footer->layout.shard_file_bytes()));
  }
  return info;
}

bool IsShardFile(const Path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return false;
  if (ParseShardName(path.filename())) return true;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  const auto info = ExamineShardFile(path);
  return info.ok() && info->footer && !info->has_other_content;
}

absl::Status CheckNotShardOf(const Path& directory, const Path& file) {
  std::error_code ignored;
  // If the directory is absent or unreadable, the caller's own access reports it.
  for (const std::string& name : ListDirectory(directory).value_or(std::vector<std::string>())) {
    const Path entry = directory / name;
    if (std::filesystem::equivalent(entry, file, ignored) && IsShardFile(entry)) {
      return absl::InvalidArgumentError(Quote(file.native()) + " is one of the shards");
    }
  }
  return absl::OkStatus();
}

}  // namespace parityd::cli
