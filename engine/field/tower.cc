#include "engine/field/tower.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace parityd::simd {
namespace {

template <size_t kCount, typename LinearMap>
void SetMap(ByteMaps<kCount>& maps, size_t index, LinearMap map) {
  for (int nibble = 0; nibble < 16; ++nibble) {
    maps.nibble_tables[index][nibble] = map(nibble);
    maps.nibble_tables[index][16 + nibble] = map(nibble << 4);
  }
  for (int in = 0; in < 8; ++in) {
    const uint64_t image = map(1 << in);
    for (int out = 0; out < 8; ++out) {
      maps.bit_matrices[index] |= (image >> out & 1) << (8 * (7 - out) + in);
    }
  }
}

template <typename LinearMap>
Tower::Conversion MakeConversion(LinearMap map) {
  Tower::Conversion conversion;
  for (int out = 0; out < 2; ++out) {
    for (int in = 0; in < 2; ++in) {
      SetMap(conversion, 2 * out + in,
             [&](int byte) -> uint8_t { return map(byte << 8 * in) >> 8 * out; });
    }
  }
  return conversion;
}

bool IsInSubfield(const Field& field, uint16_t element) {
  return field.Log(element) % (field.order() / 255) == 0;
}

// The subfield's elements, ordered so that XOR of indexes is addition. If they are the elements
// below 256, each equals its index.
std::array<uint16_t, 256> ListSubfield(const Field& field) {
  std::array<uint16_t, 256> elements{};
  size_t count = 1;
  for (uint32_t candidate = 1; count < elements.size(); ++candidate) {
    if (!IsInSubfield(field, candidate)) continue;
    if (std::ranges::contains(elements, candidate)) continue;
    for (size_t i = 0; i < count; ++i) elements[count + i] = elements[i] ^ candidate;
    count *= 2;
  }
  return elements;
}

uint16_t FindExtensionGenerator(const Field& field) {
  uint16_t w = 2;
  while (IsInSubfield(field, w) || !IsInSubfield(field, field.Multiply(w, w) ^ w)) ++w;
  return w;
}

}  // namespace

const Tower& Tower::Get(const Field& field) {
  static const auto towers =
      std::apply([](auto... fields) { return std::array{Tower(*fields)...}; }, Field::All());
  return towers[field.id()];
}

Tower::Tower(const Field& field) : layout_(field.layout()) {
  const std::array<uint16_t, 256> subfield = ListSubfield(field);
  const bool is_extension = field.symbol_bytes() == 2;
  const uint16_t w = is_extension ? FindExtensionGenerator(field) : 0;

  // A pair is encoded as a + 256 * b.
  std::vector<uint16_t> element_of_pair(1 << 16);
  std::vector<uint16_t> pair_of_element(1 << 16);
  for (uint32_t pair = 0; pair < element_of_pair.size(); ++pair) {
    const uint16_t element =
        is_extension ? subfield[pair & 0xFF] ^ field.Multiply(subfield[pair >> 8], w) : pair;
    element_of_pair[pair] = element;
    pair_of_element[element] = pair;
  }
  from_element_ = MakeConversion([&](int x) { return pair_of_element[x]; });
  to_element_ = MakeConversion([&](int x) { return element_of_pair[x]; });
  from_stored_ = MakeConversion([&](int x) { return pair_of_element[field.ConvertByteOrder(x)]; });
  to_stored_ = MakeConversion([&](int x) { return field.ConvertByteOrder(element_of_pair[x]); });

  const auto multiply = [&](int x, int y) -> uint8_t {
    return pair_of_element[field.Multiply(subfield[x], subfield[y])];
  };
  const uint8_t n = pair_of_element[field.Multiply(w, w) ^ w];
  for (int byte = 0; byte < 256; ++byte) {
    SetMap(products_, byte, [&](int x) { return multiply(byte, x); });
    for (int byte_index = 0; byte_index < 2; ++byte_index) {
      const uint8_t c = pair_of_element[byte << 8 * byte_index] & 0xFF;
      const uint8_t d = pair_of_element[byte << 8 * byte_index] >> 8;
      factors_[byte_index][byte] = {{c, multiply(d, n), static_cast<uint8_t>(c ^ d)}};
    }
  }
}

}  // namespace parityd::simd
