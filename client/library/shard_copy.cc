#include "client/library/shard_copy.h"

#include <algorithm>
#include <cstring>

#include "client/library/response_errors.h"
#include "common/crc32c.h"
#include "common/non_temporal_copy.h"
#include "common/shard_crcs.h"

namespace parityd::internal {
namespace {

constexpr size_t kCopyChunkBytes = size_t{32} << 10;

}  // namespace

uint32_t CopyToPool(Bytes source, uint8_t* destination) {
  uint32_t crc = 0;
  for (size_t offset = 0; offset < source.size(); offset += kCopyChunkBytes) {
    const Bytes chunk = source.subspan(offset, std::min(kCopyChunkBytes, source.size() - offset));
    CopyNonTemporal(destination + offset, chunk.data(), chunk.size());
    crc = Crc32c(chunk, crc);
  }
  return crc;
}

uint32_t CopyFromPool(const uint8_t* source, MutableBytes destination) {
  uint32_t crc = 0;
  for (size_t offset = 0; offset < destination.size(); offset += kCopyChunkBytes) {
    const size_t bytes = std::min(kCopyChunkBytes, destination.size() - offset);
    std::memcpy(&destination[offset], source + offset, bytes);
    crc = Crc32c(destination.subspan(offset, bytes), crc);
  }
  return crc;
}

absl::Status CopyFromResponse(const wire::Incoming& response, const wire::Incoming::Shard& shard,
                              uint8_t* destination) {
  if (!shard.crc32c) return MakeMissingCrcsError();
  return CheckCrc(shard.index.value_or(0), response.CopyWithCrc(shard.data, destination),
                  *shard.crc32c);
}

}  // namespace parityd::internal
