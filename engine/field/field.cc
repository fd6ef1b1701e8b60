#include "engine/field/field.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace parityd {
namespace {

constexpr std::array<uint16_t, 16> kCantorBasis = {0x0001, 0xACCA, 0x3C0E, 0x163E, 0xC582, 0xED2E,
                                                   0x914C, 0x4012, 0x6C98, 0x10D8, 0x6A72, 0xB900,
                                                   0xFDB8, 0xFB34, 0xFF38, 0x991E};
constexpr std::array<uint16_t, 8> kCantor256Basis = {0x01, 0xD6, 0x98, 0x92,
                                                     0x56, 0xC8, 0x58, 0xE6};

// The offsets of a 16-bit symbol's low and high byte.
std::pair<size_t, size_t> GetByteOffsets(Layout layout, size_t shard_bytes, size_t index) {
  if (layout == Layout::kPairs) return {2 * index, 2 * index + 1};
  if (layout == Layout::kBigEndianPairs) return {2 * index + 1, 2 * index};
  const size_t block = 2 * index / kBlockBytes * kBlockBytes;
  const size_t low = block + index % (kBlockBytes / 2);
  return {low, low + std::min(kBlockBytes, shard_bytes - block) / 2};
}

}  // namespace

const Field& Field::Gf256() {
  static const Field* const field = new Field(0, Layout::kBytes, 0x11D, {});
  return *field;
}

const Field& Field::Gf65536() {
  static const Field* const field = new Field(1, Layout::kPairs, 0x1100B, {});
  return *field;
}

const Field& Field::Cantor() {
  static const Field* const field = new Field(2, Layout::kSplit, 0x1002D, kCantorBasis);
  return *field;
}

const Field& Field::CantorLittleEndian() {
  static const Field* const field = new Field(3, Layout::kPairs, 0x1002D, kCantorBasis);
  return *field;
}

const Field& Field::CantorBigEndian() {
  static const Field* const field = new Field(4, Layout::kBigEndianPairs, 0x1002D, kCantorBasis);
  return *field;
}

const Field& Field::Cantor256() {
  static const Field* const field = new Field(5, Layout::kBytes, 0x11D, kCantor256Basis);
  return *field;
}

std::array<const Field*, Field::kCount> Field::All() {
  return {&Gf256(), &Gf65536(), &Cantor(), &CantorLittleEndian(), &CantorBigEndian(), &Cantor256()};
}

// `basis` is a Cantor basis, or empty for the polynomial basis.
Field::Field(size_t id, Layout layout, uint32_t polynomial, std::span<const uint16_t> basis)
    : id_(id),
      layout_(layout),
      has_cantor_basis_(!basis.empty()),
      order_(std::bit_floor(polynomial) - 1),
      log_(order_ + 1),
      exp_(size_t{3} * order_) {
  std::vector<uint16_t> stored_form(order_ + 1);
  for (uint32_t stored = 0; stored <= order_; ++stored) {
    uint32_t value = basis.empty() ? stored : 0;
    for (size_t bit = 0; bit < basis.size(); ++bit) value ^= (stored >> bit & 1) * basis[bit];
    stored_form[value] = stored;
  }
  uint32_t power = 1;
  for (uint32_t log = 0; log < order_; ++log) {
    exp_[log] = exp_[log + order_] = exp_[log + 2 * order_] = stored_form[power];
    log_[stored_form[power]] = log;
    power <<= 1;
    if (power > order_) power ^= polynomial;
  }
}

std::array<uint16_t, 16> Field::GetBitColumns(uint16_t factor) const {
  std::array<uint16_t, 16> columns{};
  for (int bit = 0; bit < 16; ++bit) {
    const int shift = layout_ == Layout::kBytes ? bit & 8 : 0;
    const uint16_t element = ConvertByteOrder(1 << (bit - shift));
    columns[bit] = ConvertByteOrder(Multiply(factor, element)) << shift;
  }
  return columns;
}

uint16_t Field::ReadSymbol(std::span<const uint8_t> shard, size_t index) const {
  if (layout_ == Layout::kBytes) return shard[index];
  const auto [low, high] = GetByteOffsets(layout_, shard.size(), index);
  return shard[low] | shard[high] << 8;
}

void Field::WriteSymbol(std::span<uint8_t> shard, size_t index, uint16_t value) const {
  if (layout_ == Layout::kBytes) {
    shard[index] = value;
    return;
  }
  const auto [low, high] = GetByteOffsets(layout_, shard.size(), index);
  shard[low] = value & 0xFF;
  shard[high] = value >> 8;
}

}  // namespace parityd
