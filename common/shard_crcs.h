// Shard CRC32C helpers for the daemon and the client.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "common/crc32c.h"
#include "common/error_reason.h"

namespace parityd {

// A shard's CRC is the XOR of the contributions of its byte ranges.
inline uint32_t GetCrcContribution(uint32_t range_crc, uint64_t suffix_bytes) {
  return suffix_bytes == 0 ? range_crc : CrcShift(static_cast<int64_t>(suffix_bytes))(range_crc);
}

inline absl::Status CheckCrc(uint32_t index, uint32_t actual, uint32_t expected) {
  if (actual == expected) return absl::OkStatus();
  return AttachReason(absl::DataLossError(absl::StrFormat(
                          "shard %d has the CRC32C %08x, expected %08x", index, actual, expected)),
                      kCrcMismatchReason);
}

}  // namespace parityd
