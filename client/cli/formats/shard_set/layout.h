// The mapping from a file to its shards, and the offsets within a shard file. Defined by
// docs/shard-format.md, and fixed for a format version.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>

#include "client/cli/io/pipeline.h"
#include "client/cli/io/window.h"
#include "common/arithmetic.h"

namespace parityd::cli {

static_assert(std::endian::native == std::endian::little,
              "The format's little-endian integers are copied without conversion.");

using BlockChecksum = uint32_t;
inline constexpr uint64_t kFooterBytes = 128;
inline constexpr uint32_t kMaxShards = 100000;  // An index has five digits.

// The smallest positive multiple of `multiple` at which the data shards cover the file.
constexpr uint64_t ComputeShardBytes(uint64_t file_bytes, uint32_t data_shards, uint32_t multiple) {
  return std::max<uint64_t>(DivideUp(file_bytes, uint64_t{data_shards} * multiple), 1) * multiple;
}

struct Layout {
  std::string code;
  uint32_t data_shards = 0;
  uint32_t parity_shards = 0;
  uint64_t file_bytes = 0;
  uint64_t shard_bytes = 0;

  bool operator==(const Layout&) const = default;

  uint32_t shard_count() const { return data_shards + parity_shards; }
  uint32_t block_bytes() const {
    constexpr uint32_t kMaxBlockBytes = 64 << 10;
    constexpr uint32_t kMaxColumnBytes = 32 << 20;
    return std::min(kMaxBlockBytes, std::bit_floor(kMaxColumnBytes / shard_count()));
  }
  uint64_t column_count() const { return DivideUp(shard_bytes, block_bytes()); }
  StripeDimensions dimensions() const {
    return {data_shards, shard_count(), shard_bytes, block_bytes()};
  }

  // Offsets in a shard file.
  uint64_t checksum_offset(uint64_t column) const {
    return shard_bytes + column * sizeof(BlockChecksum);
  }
  uint64_t footer_offset() const { return checksum_offset(column_count()); }
  uint64_t shard_file_bytes() const { return footer_offset() + kFooterBytes; }

  // The part of the original file that `extent` of data shard `index` holds, without padding.
  Extent MapToFile(uint32_t index, Extent extent) const {
    const uint64_t offset = std::min(index * shard_bytes + extent.offset, file_bytes);
    return {offset, std::min(extent.bytes, file_bytes - offset)};
  }
};

}  // namespace parityd::cli
