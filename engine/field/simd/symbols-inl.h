// Vectors of 16-bit symbols: reading them from shards, writing them back, and multiplying them.
#if defined(PARITYD_SYMBOLS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PARITYD_SYMBOLS_INL_H
#undef PARITYD_SYMBOLS_INL_H
#else
#define PARITYD_SYMBOLS_INL_H
#endif

#include "engine/field/simd/byte_map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace parityd::simd::HWY_NAMESPACE {

// The two bytes of each symbol: low and high as stored, or a and b in the tower.
struct Symbols {
  // GCC would compile an implicit constructor without the target's attributes, which NEON's needs.
  // Initializing the members here would keep arrays of Symbols out of registers.
  HWY_INLINE Symbols() {}
  HWY_INLINE Symbols(Vector x, Vector y) : first(x), second(y) {}

  Vector first;
  Vector second;
};

HWY_INLINE Vector Add(Vector x, Vector y) { return hn::Xor(x, y); }
HWY_INLINE Symbols Add(Symbols x, Symbols y) {
  return {hn::Xor(x.first, y.first), hn::Xor(x.second, y.second)};
}

inline constexpr size_t kSymbolsBytes = 2 * kVectorBytes;

// The offset of the low byte of symbol `i` in the kSplit layout.
HWY_INLINE size_t GetLowByteOffset(size_t i) { return 2 * i - i % (kBlockBytes / 2); }

// Reads kVectorBytes symbols, starting with symbol `i`.
template <Layout kLayout>
HWY_INLINE Symbols ReadShard(const uint8_t* shard, size_t i) {
  if constexpr (kLayout == Layout::kPairs) {
    Symbols symbols;
    hn::LoadInterleaved2(Bytes(), shard + 2 * i, symbols.first, symbols.second);
    return symbols;
  } else {
    const uint8_t* low = shard + GetLowByteOffset(i);
#if HWY_MAX_BYTES == 64
    const Vector block = Load(low);
    const Vector next = Load(low + kBlockBytes);
    return {hn::ConcatLowerLower(Bytes(), next, block), hn::ConcatUpperUpper(Bytes(), next, block)};
#else
    return {Load(low), Load(low + kBlockBytes / 2)};
#endif
  }
}

template <Layout kLayout>
HWY_INLINE void WriteShard(Symbols symbols, uint8_t* shard, size_t i) {
  if constexpr (kLayout == Layout::kPairs) {
    hn::StoreInterleaved2(symbols.first, symbols.second, Bytes(), shard + 2 * i);
  } else {
    uint8_t* low = shard + GetLowByteOffset(i);
#if HWY_MAX_BYTES == 64
    Store(hn::ConcatLowerLower(Bytes(), symbols.second, symbols.first), low);
    Store(hn::ConcatUpperUpper(Bytes(), symbols.second, symbols.first), low + kBlockBytes);
#else
    Store(symbols.first, low);
    Store(symbols.second, low + kBlockBytes / 2);
#endif
  }
}

// Converts symbols to or from the tower's form.
template <Layout kLayout>
class Converter {
 public:
  HWY_INLINE explicit Converter(const Tower::Conversion& conversion)
      : maps_{{conversion, 0}, {conversion, 1}, {conversion, 2}, {conversion, 3}} {}

  HWY_INLINE Symbols operator()(Symbols x) const {
    const Symbols second_images = {maps_[1](x.second), maps_[3](x.second)};
    if constexpr (kLayout == Layout::kSplit) {
      return {Add(x.first, second_images.first), second_images.second};
    } else {
      return Add({maps_[0](x.first), maps_[2](x.first)}, second_images);
    }
  }

 private:
  ByteMap maps_[4];
};

// Multiplies symbols in the tower's form by any factor.
class Multiplier {
 public:
  HWY_INLINE Multiplier(const Tower& tower, const Tower::Factor& factor)
      : maps_{{tower.products(), factor.maps[0]},
              {tower.products(), factor.maps[1]},
              {tower.products(), factor.maps[2]}} {}

  HWY_INLINE Symbols operator()(Symbols x) const {
    const Vector shared = maps_[0](x.first);
    return {Add(shared, maps_[1](x.second)), Add(shared, maps_[2](Add(x.first, x.second)))};
  }

 private:
  ByteMap maps_[3];
};

// Multiplies by a factor in the subfield, which acts on a and b independently.
class SubfieldMultiplier {
 public:
  HWY_INLINE SubfieldMultiplier(const Tower& tower, const Tower::Factor& factor)
      : map_(tower.products(), factor.maps[0]) {}

  HWY_INLINE Vector operator()(Vector x) const { return map_(x); }
  HWY_INLINE Symbols operator()(Symbols x) const { return {map_(x.first), map_(x.second)}; }

 private:
  ByteMap map_;
};

}  // namespace parityd::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
