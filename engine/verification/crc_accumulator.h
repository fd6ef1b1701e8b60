#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/crc32c.h"

namespace parityd {

// Adds the CRC32C of one part of each shard to `shard_crcs`, which starts empty. `bytes_after` is
// the distance from the end of the part to the end of its shard. Parts may come in any order.
inline void AccumulateCrcs(std::span<const uint32_t> part_crcs, size_t bytes_after,
                           std::vector<uint32_t>& shard_crcs) {
  if (shard_crcs.size() < part_crcs.size()) shard_crcs.resize(part_crcs.size());
  if (bytes_after == 0) {
    for (size_t i = 0; i < part_crcs.size(); ++i) shard_crcs[i] ^= part_crcs[i];
    return;
  }
  const CrcShift shift(static_cast<int64_t>(bytes_after));
  for (size_t i = 0; i < part_crcs.size(); ++i) shard_crcs[i] ^= shift(part_crcs[i]);
}

}  // namespace parityd
