#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace parityd {

// In every layout, a shard can be split at any multiple of this size.
inline constexpr size_t kBlockBytes = 64;

// The byte order of the symbols in a shard.
enum class Layout {
  kBytes,  // Every byte is a symbol.
  kPairs,  // Little-endian 16-bit symbols.
  kBigEndianPairs,
  kSplit,  // Each block holds its symbols' low bytes, then their high bytes; the last may be short.
};

// A binary field and the layout of its symbols, with elements in the basis that shards store.
// Addition is XOR.
class Field {
 public:
  static const Field& Gf256();               // 0x11D, kBytes.
  static const Field& Gf65536();             // 0x1100B, kPairs.
  static const Field& Cantor();              // 0x1002D in Leopard's Cantor basis, kSplit.
  static const Field& CantorLittleEndian();  // The arithmetic of Cantor(), kPairs.
  static const Field& CantorBigEndian();     // The arithmetic of Cantor(), kBigEndianPairs.
  static const Field& Cantor256();           // 0x11D in Leopard's Cantor basis, kBytes.

  static constexpr size_t kCount = 6;
  static std::array<const Field*, kCount> All();

  // The index in All(), for per-field tables.
  size_t id() const { return id_; }
  Layout layout() const { return layout_; }
  size_t symbol_bytes() const { return layout_ == Layout::kBytes ? 1 : 2; }
  // If true, the elements 0 to 2^n - 1 are the subspaces that the additive FFT needs.
  bool has_cantor_basis() const { return has_cantor_basis_; }
  // The number of non-zero elements, which is the modulus of logarithms.
  uint32_t order() const { return order_; }

  // Log(0) is 0, so a zero factor has no effect on a sum of logarithms.
  uint32_t Log(uint16_t value) const { return log_[value]; }
  // `log` is below 3 * order().
  uint16_t Exp(uint32_t log) const { return exp_[log]; }

  uint16_t Multiply(uint16_t a, uint16_t b) const {
    return a == 0 || b == 0 ? 0 : Exp(Log(a) + Log(b));
  }
  // `b` is not zero.
  uint16_t Divide(uint16_t a, uint16_t b) const {
    return a == 0 ? 0 : Exp(Log(a) + order_ - Log(b));
  }
  uint16_t Inverse(uint16_t a) const { return Divide(1, a); }

  // Converts an element to the word that a little-endian load reads from its symbol, or back.
  uint16_t ConvertByteOrder(uint16_t value) const {
    return layout_ == Layout::kBigEndianPairs ? std::byteswap(value) : value;
  }

  // Multiplication by `factor` as a linear map on such words: entry b is the image of bit b. In
  // GF(2^8) the 16 bits are two symbols.
  std::array<uint16_t, 16> GetBitColumns(uint16_t factor) const;

  // `index` counts symbols from the start of `shard`.
  uint16_t ReadSymbol(std::span<const uint8_t> shard, size_t index) const;
  void WriteSymbol(std::span<uint8_t> shard, size_t index, uint16_t value) const;

 private:
  Field(size_t id, Layout layout, uint32_t polynomial, std::span<const uint16_t> basis);

  size_t id_;
  Layout layout_;
  bool has_cantor_basis_;
  uint32_t order_;
  std::vector<uint16_t> log_;
  std::vector<uint16_t> exp_;
};

}  // namespace parityd
