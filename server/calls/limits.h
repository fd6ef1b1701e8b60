#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace parityd {

// The largest request, and the most shard bytes in a reply.
inline constexpr size_t kMaxMessageBytes = 64 * kMiB;
inline constexpr size_t kMaxStridedStripeCount = size_t{1} << 20;

// For gRPC's state of one call and ours.
inline constexpr uint64_t kCallStateBytes = 24 << 10;

// The heap memory of a parsed message with `field_bytes` outside its shard data. A shard takes a
// few bytes on the wire, and many for its extents, pointers, indexes and plan.
inline uint64_t EstimateParsedBytes(uint64_t field_bytes, uint64_t shard_count = 0) {
  return kCallStateBytes +
         std::min<uint64_t>(std::max(16 * field_bytes, 128 * shard_count), kMaxMessageBytes);
}

inline absl::Status CheckReplyBytes(size_t bytes) {
  if (bytes <= kMaxMessageBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the reply would hold %d bytes, expected at most %d; send smaller tiles or batches", bytes,
      kMaxMessageBytes));
}

}  // namespace parityd
