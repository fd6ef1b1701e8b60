// The symbols of a 16-byte vector are the coefficients of a polynomial. Modulo an irreducible one,
// vectors form the field of 2^128 elements, in which a key is drawn. Multiplying by it commutes
// with multiplying every symbol by a constant, so fingerprints obey the equations of the shards.
#include "engine/devices/opencl/fingerprint_keys.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/random/random.h"

namespace parityd {
namespace {

using Polynomial = std::vector<uint16_t>;  // The constant term first.

class ExtensionField {
 public:
  ExtensionField(const Field& field, absl::BitGen& random) : field_(field), random_(random) {
    do {
      top_power_ = DrawElement();
    } while (!IsField());
  }

  size_t degree() const { return 16 / field_.symbol_bytes(); }

  Polynomial DrawElement() {
    Polynomial element(degree());
    for (uint16_t& symbol : element) symbol = random_() & field_.order();
    return element;
  }

  Polynomial Multiply(const Polynomial& a, const Polynomial& b) const {
    Polynomial product(degree());
    for (size_t i = degree(); i-- > 0;) {
      std::ranges::rotate(product, product.end() - 1);
      const uint16_t overflow = std::exchange(product[0], 0);
      for (size_t j = 0; j < degree(); ++j) {
        product[j] ^= field_.Multiply(overflow, top_power_[j]) ^ field_.Multiply(a[i], b[j]);
      }
    }
    return product;
  }

 private:
  // Rabin's test, for a degree that is a power of two: y lies in GF(2^128) and not in GF(2^64).
  bool IsField() const {
    Polynomial y(degree());
    y[1] = 1;
    Polynomial power = y;
    for (int squarings = 0; squarings < 128; ++squarings) {
      if (squarings == 64 && power == y) return false;
      power = Multiply(power, power);
    }
    return power == y;
  }

  const Field& field_;
  absl::BitGen& random_;
  Polynomial top_power_;  // y^degree.
};

}  // namespace

void DrawFingerprintKeys(const Field& field, kernel::FieldTables& tables) {
  absl::BitGen random;
  ExtensionField extension(field, random);
  const size_t symbol_bits = 8 * field.symbol_bytes();
  for (auto& table : tables.keys) {
    const Polynomial key = extension.DrawElement();
    for (size_t entry = 0; entry < kernel::kKeyEntries / 2; ++entry) {
      const size_t bit = entry / 16 * 4;
      Polynomial nibble(extension.degree());
      nibble[bit / symbol_bits] = field.ConvertByteOrder(entry % 16 << bit % symbol_bits);
      uint32_t words[4] = {};
      for (size_t at = 0; const uint16_t symbol : extension.Multiply(nibble, key)) {
        words[at / 32] |= uint32_t{field.ConvertByteOrder(symbol)} << at % 32;
        at += symbol_bits;
      }
      std::memcpy(table[entry], words, 8);
      std::memcpy(table[kernel::kKeyEntries / 2 + entry], words + 2, 8);
    }
  }
}

}  // namespace parityd
