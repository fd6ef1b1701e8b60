#include "client/cli/formats/shard_set/footer.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/crc32c.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

constexpr uint32_t kVersion = 1;

// The on-disk footer. Every version keeps the size and the last three fields.
struct StoredFooter {
  Digest content_hash;
  std::array<char, 32> code;
  uint64_t file_bytes;
  uint64_t shard_bytes;
  uint32_t data_shards;
  uint32_t parity_shards;
  uint32_t block_bytes;
  uint32_t index;
  std::array<uint8_t, 16> set_id;
  uint32_t version;
  uint32_t checksum;
  std::array<char, 8> magic;
};
static_assert(sizeof(StoredFooter) == kFooterBytes);

Bytes GetPrefix(const StoredFooter& stored, size_t count) {
  return {reinterpret_cast<const uint8_t*>(&stored), count};
}

uint32_t ComputeChecksum(const StoredFooter& stored) {
  return Crc32c(GetPrefix(stored, offsetof(StoredFooter, checksum)));
}

StoredFooter ToStoredFooter(const Footer& footer) {
  const Layout& layout = footer.layout;
  StoredFooter stored = {.content_hash = footer.content_hash,
                         .file_bytes = layout.file_bytes,
                         .shard_bytes = layout.shard_bytes,
                         .data_shards = layout.data_shards,
                         .parity_shards = layout.parity_shards,
                         .block_bytes = layout.block_bytes(),
                         .index = footer.index,
                         .version = kVersion,
                         .magic = kFooterMagic};
  layout.code.copy(stored.code.data(), stored.code.size());
  const Digest identity = Sha256::Compute(GetPrefix(stored, offsetof(StoredFooter, index)));
  std::copy_n(identity.begin(), stored.set_id.size(), stored.set_id.begin());
  stored.checksum = ComputeChecksum(stored);
  return stored;
}

}  // namespace

std::string ComputeSetId(const Layout& layout, const Digest& content_hash) {
  return FormatHex(ToStoredFooter({layout, content_hash}).set_id);
}

absl::Status CheckShardCounts(uint32_t data_shards, uint32_t parity_shards) {
  if (data_shards == 0 || parity_shards == 0 ||
      uint64_t{data_shards} + parity_shards > kMaxShards) {
    return InvalidArgument(
        "data_shards=%d, parity_shards=%d; expected at least 1 each and at most %d in total",
        data_shards, parity_shards, kMaxShards);
  }
  return absl::OkStatus();
}

absl::Status CheckLayout(const Layout& layout) {
  if (layout.code.empty() || layout.code.size() > sizeof(StoredFooter::code) ||
      !std::ranges::all_of(layout.code, absl::ascii_isgraph)) {
    return InvalidArgument("code name has %d bytes; expected 1 to 32 visible ASCII characters",
                           layout.code.size());
  }
  RETURN_IF_ERROR(CheckShardCounts(layout.data_shards, layout.parity_shards));
  constexpr uint64_t kMaxStripeBytes = std::numeric_limits<int64_t>::max();
  if (layout.shard_bytes == 0 || layout.shard_bytes > kMaxStripeBytes / layout.shard_count() ||
      layout.file_bytes > layout.shard_bytes * layout.data_shards) {
    return InvalidArgument("shard_bytes=%d is out of range for data_shards=%d and file_bytes=%d",
                           layout.shard_bytes, layout.data_shards, layout.file_bytes);
  }
  return absl::OkStatus();
}

FooterBytes SerializeFooter(const Footer& footer) {
  return std::bit_cast<FooterBytes>(ToStoredFooter(footer));
}

absl::StatusOr<Footer> ParseFooter(const FooterBytes& bytes) {
  const auto stored = std::bit_cast<StoredFooter>(bytes);
  if (stored.magic != kFooterMagic) return absl::NotFoundError("no footer");
  if (stored.checksum != ComputeChecksum(stored)) {
    return absl::DataLossError("footer checksum mismatch");
  }
  if (stored.version != kVersion) {
    return absl::UnimplementedError(
        absl::StrFormat("format version %d, expected %d", stored.version, kVersion));
  }
  Footer footer = {
      .layout = {.code = {stored.code.data(), strnlen(stored.code.data(), stored.code.size())},
                 .data_shards = stored.data_shards,
                 .parity_shards = stored.parity_shards,
                 .file_bytes = stored.file_bytes,
                 .shard_bytes = stored.shard_bytes},
      .content_hash = stored.content_hash,
      .index = stored.index};
  if (const absl::Status status = CheckLayout(footer.layout); !status.ok()) {
    return absl::DataLossError("invalid footer fields: " + std::string(status.message()));
  }
  // Reserializing validates the derived fields.
  if (footer.index >= footer.layout.shard_count() || SerializeFooter(footer) != bytes) {
    return absl::DataLossError("invalid footer fields");
  }
  return footer;
}

std::optional<Footer> RecoverFooter(FooterBytes bytes) {
  constexpr size_t kMagicOffset = offsetof(StoredFooter, magic);
  std::ranges::copy(kFooterMagic, bytes.begin() + kMagicOffset);
  // The last iteration flips nothing.
  for (size_t bit = 0; bit <= 8 * kMagicOffset; ++bit) {
    FooterBytes candidate = bytes;
    if (bit < 8 * kMagicOffset) candidate[bit / 8] ^= 1 << (bit % 8);
    const auto stored = std::bit_cast<StoredFooter>(candidate);
    if (stored.checksum != ComputeChecksum(stored)) continue;
    if (auto footer = ParseFooter(candidate); footer.ok()) return *std::move(footer);
  }
  return std::nullopt;
}

}  // namespace parityd::cli
