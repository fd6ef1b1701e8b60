// Copies of shard bytes that compute the CRC32C while the bytes are in the cache.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "common/rpc/wire.h"
#include "parityd/client.h"

namespace parityd::internal {

// Both return the CRC32C of the caller's buffer, so that a comparison with the device's CRC also
// covers the copy.
uint32_t CopyToPool(Bytes source, uint8_t* destination);
uint32_t CopyFromPool(const uint8_t* source, MutableBytes destination);

// Copies `shard` of `response`, which must have a matching CRC.
absl::Status CopyFromResponse(const wire::Incoming& response, const wire::Incoming::Shard& shard,
                              uint8_t* destination);

}  // namespace parityd::internal
