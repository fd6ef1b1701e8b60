#include "common/crc32c.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>

#include "common/prefetch.h"

namespace parityd {
namespace {

// Polynomials are bit-reflected: the top bit is the constant term.
constexpr uint32_t kOne = 1U << 31;
constexpr uint32_t kModulus = 0x82F63B78;
constexpr int64_t kOrderOfX = (int64_t{1} << 31) - 1;

constexpr uint32_t MultiplyByX(uint32_t value) { return value >> 1 ^ (value & 1) * kModulus; }

constexpr uint32_t Multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; b != 0; b <<= 1, a = MultiplyByX(a)) product ^= (b >> 31) * a;
  return product;
}

constexpr auto kRepeatedSquaresOfX = [] {
  std::array<uint32_t, 31> squares = {MultiplyByX(kOne)};
  for (size_t i = 1; i < squares.size(); ++i) squares[i] = Multiply(squares[i - 1], squares[i - 1]);
  return squares;
}();

}  // namespace

uint32_t Crc32c(std::span<const uint8_t> bytes, uint32_t prefix_crc) {
  // A large buffer is unlikely to be cached.
  const bool should_prefetch = bytes.size() >= size_t{64} << 10;
  uint32_t state = ~prefix_crc;
  while (!bytes.empty()) {
    const auto part = should_prefetch ? bytes.first(std::min<size_t>(1024, bytes.size())) : bytes;
    bytes = bytes.subspan(part.size());
    for (size_t i = 0; should_prefetch && i < part.size(); i += kCacheLineBytes)
      PrefetchAfter(&part[i]);
    state = crc32_iscsi(const_cast<uint8_t*>(part.data()), static_cast<int>(part.size()), state);
  }
  return ~state;
}

CrcShift::CrcShift(int64_t bytes) {
  uint32_t factor = kOne;
  for (uint32_t bits = (bytes % kOrderOfX + kOrderOfX) * 8 % kOrderOfX; bits != 0;
       bits &= bits - 1) {
    factor = Multiply(factor, kRepeatedSquaresOfX[std::countr_zero(bits)]);
  }
  for (int bit = 31; bit >= 0; --bit, factor = MultiplyByX(factor)) {
    for (int nibble = 0; nibble < 16; ++nibble) {
      by_nibble_[bit / 4][nibble] ^= (nibble >> bit % 4 & 1) * factor;
    }
  }
}

}  // namespace parityd
