// CRC32C (Castagnoli).
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace parityd {

// `prefix_crc` is the CRC of the data that precedes `bytes`.
uint32_t Crc32c(std::span<const uint8_t> bytes, uint32_t prefix_crc = 0);

// Multiplies a CRC by x^(8 * bytes), which combines the CRCs of adjacent ranges:
//   Crc32c(a followed by b) == CrcShift(b.size())(Crc32c(a)) ^ Crc32c(b)
// Construction takes up to a microsecond, and each shift a few nanoseconds.
class CrcShift {
 public:
  // Negative `bytes` gives the inverse shift.
  explicit CrcShift(int64_t bytes);

  uint32_t operator()(uint32_t crc) const {
    uint32_t shifted = 0;
    for (int i = 0; i < 8; ++i) shifted ^= by_nibble_[i][crc >> 4 * i & 15];
    return shifted;
  }

 private:
  std::array<std::array<uint32_t, 16>, 8> by_nibble_{};
};

}  // namespace parityd
