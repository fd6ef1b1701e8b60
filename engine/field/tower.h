// Reduces arithmetic in every field to linear maps on bytes, which SIMD units compute directly.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "engine/field/field.h"

namespace parityd::simd {

// The size of the subfield. In a Cantor basis it consists of the elements below this value.
inline constexpr uint32_t kSubfieldSize = 256;

// Linear maps from bytes to bytes, each as shuffle tables and as a GFNI matrix.
template <size_t kCount>
struct ByteMaps {
  // The images of the 16 low nibbles, then of the 16 high nibbles.
  alignas(64) std::array<std::array<uint8_t, 32>, kCount> nibble_tables{};
  // Byte 7 - i selects the input bits whose sum is output bit i.
  std::array<uint64_t, kCount> bit_matrices{};
};

// A field as a quadratic extension of its subfield GF(2^8): each symbol is a + b * w for two bytes
// a and b, where w * w = w + n and n is in the subfield.
//
// A product then takes three byte maps (Karatsuba) where the stored form takes four, and only two
// if the factor is in the subfield, as all are in a Leopard stripe of up to 256 points. The same
// 256 maps serve every factor, so no tables are built for a plan.
//
// GF(2^8) is its own subfield, and a and b are two of its symbols.
class Tower {
 public:
  // The factor c + d * w, as the subfield elements c, d * n and c + d. They multiply a, b and
  // a + b; with these products p, q and r, the result is (p + q, p + r).
  struct alignas(4) Factor {
    bool is_zero() const { return std::bit_cast<uint32_t>(maps) == 0; }
    // If true, the result is (c * a, c * b).
    bool in_subfield() const { return maps[1] == 0; }

    std::array<uint8_t, 4> maps{};  // The last is padding.
  };

  // A linear map on pairs of bytes. Map 2 * i + j is what input byte j adds to output byte i.
  using Conversion = ByteMaps<4>;

  static const Tower& Get(const Field& field);

  Layout layout() const { return layout_; }

  Factor ToFactor(uint16_t element) const {
    return std::bit_cast<Factor>(std::bit_cast<uint32_t>(factors_[0][element & 0xFF]) ^
                                 std::bit_cast<uint32_t>(factors_[1][element >> 8]));
  }

  // Map c multiplies by the subfield's element c.
  const ByteMaps<256>& products() const { return products_; }
  // From an element's low and high byte to (a, b), and back. In a Cantor basis the low byte is
  // itself the subfield, so map 0 is the identity and map 2 is zero.
  const Conversion& from_element() const { return from_element_; }
  const Conversion& to_element() const { return to_element_; }
  // The same for a symbol's bytes in the order of the shard, so kBigEndianPairs is read as kPairs.
  const Conversion& from_stored() const { return from_stored_; }
  const Conversion& to_stored() const { return to_stored_; }

 private:
  explicit Tower(const Field& field);

  ByteMaps<256> products_;
  Conversion from_element_;
  Conversion to_element_;
  Conversion from_stored_;
  Conversion to_stored_;
  std::array<std::array<Factor, 256>, 2> factors_{};  // Of an element's low byte and high byte.
  Layout layout_;
};

}  // namespace parityd::simd
