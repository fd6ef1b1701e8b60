#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "common/crc32c.h"
#include "engine/devices/digest_report.h"
#include "kernels/tasks.h"

namespace parityd {

// The downloaded results of the kernels in kernels/digest.cl for one part of a tile.
struct DigestResults {
  uint32_t nonce = 0;  // Of the first digest. The other digests, then the checksums, count up.
  std::span<const kernel::Digest> digests;
  std::span<const kernel::Checksum> checksums;  // If empty, the digests have the ranges' CRCs.
};

// Converts DigestResults to fingerprints and CRC32Cs. Not thread-safe.
class DigestReader {
 public:
  // Sets `report.fingerprints` and `report.crcs`. Returns false if a nonce is wrong: zeros satisfy
  // every equation, and so may the digests of an earlier pass.
  bool Read(const DigestResults& results, DigestReport& report);

 private:
  // Converts a kernel's CRC of a range, padded to whole segments, to the range's CRC32C.
  struct CrcConversion {
    CrcShift remove_padding;
    uint32_t crc_of_zeros;
  };
  const CrcConversion& GetConversion(size_t range_bytes);

  absl::flat_hash_map<size_t, CrcConversion> conversions_;
};

}  // namespace parityd
