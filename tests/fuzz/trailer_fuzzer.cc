// Fuzzes footer parsing and block reading. The input is a flag byte and one shard file. An odd flag
// recomputes the footer's set id and checksum, which a mutation alone would invalidate.
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "client/cli/formats/shard_set/shard_file.h"
#include "client/cli/formats/shard_set/shard_reader.h"
#include "common/crc32c.h"
#include "tests/fuzz/fuzzing.h"

namespace parityd::fuzzing {
namespace {

using cli::kFooterBytes;

// From docs/shard-format.md.
constexpr size_t kIndexOffset = 92;
constexpr size_t kSetIdOffset = 96;
constexpr size_t kSetIdBytes = 16;
constexpr size_t kChecksumOffset = 116;

Bytes AsBytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

// Selects 1 input in 256 for the slow checks.
bool IsSampled(std::string_view file) { return Crc32c(AsBytes(file)) % 256 == 0; }

void RecomputeChecksums(char* footer) {
  const cli::Digest identity = cli::Sha256::Compute(AsBytes({footer, kIndexOffset}));
  std::memcpy(footer + kSetIdOffset, identity.data(), kSetIdBytes);
  const uint32_t checksum = Crc32c(AsBytes({footer, kChecksumOffset}));
  std::memcpy(footer + kChecksumOffset, &checksum, sizeof(checksum));
}

struct TemporaryDirectory {
  TemporaryDirectory() { std::filesystem::create_directory(path); }
  ~TemporaryDirectory() { std::filesystem::remove_all(path); }

  const cli::Path path =
      std::filesystem::temp_directory_path() / ("parityd-fuzz-" + std::to_string(getpid()));
};

// Returns whether `bytes` is a valid footer.
bool CheckFooter(const cli::FooterBytes& bytes) {
  const auto footer = cli::ParseFooter(bytes);
  if (!footer.ok()) return false;
  const cli::Layout& layout = footer->layout;
  Require(cli::SerializeFooter(*footer) == bytes && footer->index < layout.shard_count());
  Require(layout.block_bytes() > 0 && layout.shard_file_bytes() > layout.shard_bytes);
  const auto last = layout.MapToFile(layout.data_shards - 1, {0, layout.shard_bytes});
  Require(last.offset + last.bytes == layout.file_bytes);
  return true;
}

// A block is verified if and only if it matches its checksum.
void CheckBlocks(const cli::Path& directory, const cli::Footer& footer, std::string_view file) {
  static cli::ThreadPool pool;
  const cli::ShardSet set = cli::FindSet(pool, directory).value();
  Require(set.layout == footer.layout && set.sources.at(footer.index).size() == 1);
  const cli::Layout& layout = set.layout;
  std::vector<uint8_t> payload(layout.shard_bytes);
  const cli::Window window{
      payload.data(), /*shard_stride=*/0, layout.block_bytes(), {0, layout.shard_bytes}};
  const auto blocks = cli::ShardReader(pool, set).ReadWindow(window).value();
  for (uint64_t column = 0; column < layout.column_count(); ++column) {
    const std::string_view block = file.substr(0, layout.shard_bytes)
                                       .substr(column * layout.block_bytes(), layout.block_bytes());
    uint32_t stored = 0;
    std::memcpy(&stored, &file[layout.checksum_offset(column)], sizeof(stored));
    Require((blocks[column].verified_count == 0) == (stored != Crc32c(AsBytes(block))));
    Require(blocks[column].indexes.empty() ||
            std::ranges::equal(window.block(footer.index, column), AsBytes(block)));
  }
}

}  // namespace

std::vector<std::string> MakeSeeds() {
  std::vector<std::string> seeds;
  for (const cli::Layout& layout :
       {cli::Layout{"leopard16", 4, 2, 250, 64}, cli::Layout{"isal-cauchy8", 1, 1, 0, 1},
        cli::Layout{"par2", 32768, 32768, 1000, 4},
        cli::Layout{"rs-simd16", 60000, 5536, 70000, 1030}}) {
    const std::string shard(layout.shard_bytes, 'x');
    std::string& seed = seeds.emplace_back('\1' + shard);
    for (uint64_t offset = 0; offset < shard.size(); offset += layout.block_bytes()) {
      const uint32_t checksum = Crc32c(AsBytes(shard.substr(offset, layout.block_bytes())));
      seed.append(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
    }
    const cli::FooterBytes footer = cli::SerializeFooter({layout, {}, 1});
    seed.append(footer.begin(), footer.end());
  }
  return seeds;
}

void RunInput(std::string_view input) {
  if (input.empty()) return;
  std::string file(input.substr(1));
  if (file.size() >= kFooterBytes) {
    char* footer = &file[file.size() - kFooterBytes];
    if (input[0] % 2 != 0) RecomputeChecksums(footer);
    cli::FooterBytes bytes;
    std::memcpy(bytes.data(), footer, kFooterBytes);
    if (!CheckFooter(bytes) && !IsSampled(file)) return;
  }
  static const TemporaryDirectory directory;
  const cli::Path path = directory.path / cli::FormatShardName(0);
  std::ofstream(path) << file;
  const cli::ShardFileInfo info = cli::ExamineShardFile(path).value();
  const auto& footer = info.footer;
  Require(!footer || info.footer_offset < file.size());
  if (!info.trailer_status.ok()) return;
  Require(footer->layout.shard_file_bytes() == file.size());
  if (footer->layout.shard_count() <= 64 || IsSampled(file))
    CheckBlocks(directory.path, *footer, file);
}

}  // namespace parityd::fuzzing
