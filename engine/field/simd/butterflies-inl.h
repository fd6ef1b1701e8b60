// The loops for Butterflies. Each keeps one vector of every slot in registers through all its
// levels, and those for a leaf also convert and scale, so a transform makes few passes over memory.
#if defined(PARITYD_BUTTERFLIES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PARITYD_BUTTERFLIES_INL_H
#undef PARITYD_BUTTERFLIES_INL_H
#else
#define PARITYD_BUTTERFLIES_INL_H
#endif

#include <bit>
#include <type_traits>

#include "engine/field/row_kernel.h"
#include "engine/field/simd/symbols-inl.h"

HWY_BEFORE_NAMESPACE();
namespace parityd::simd::HWY_NAMESPACE {

inline constexpr LevelLimits kLevelLimits =
    kVectorBytes == 64 ? LevelLimits{3, 4} : LevelLimits{2, 3};

alignas(kCacheLineBytes) inline constexpr std::array<uint8_t, kSimdBlockBytes> kZeroBlock{};

HWY_INLINE void LoadValue(const uint8_t* source, Vector& x) { x = Load(source); }
HWY_INLINE void LoadValue(const uint8_t* source, Symbols& x) {
  x = {Load(source), Load(source + kVectorBytes)};
}
HWY_INLINE void StoreValue(Vector x, uint8_t* target) { Store(x, target); }
HWY_INLINE void StoreValue(Symbols x, uint8_t* target) {
  Store(x.first, target);
  Store(x.second, target + kVectorBytes);
}

template <typename Value>
HWY_INLINE void StoreOrAccumulate(Value x, bool accumulate, uint8_t* target) {
  if (accumulate) {
    Value addend;
    LoadValue(target, addend);
    x = Add(x, addend);
  }
  StoreValue(x, target);
}

// The butterflies of kSlots slots form a binary tree. Node 1 is the highest level, the children of
// node n are 2n and 2n + 1, and the butterflies of a node share one factor.
template <typename MultiplierType, size_t kSlots>
class ButterflyTree {
 public:
  HWY_INLINE ButterflyTree(const Tower& tower, uint32_t first_point) : tower_(tower) {
    UNROLL
    for (size_t node = 1; node < kSlots; ++node) {
      const size_t level_size = std::bit_floor(node);
      const size_t half_slots = kSlots / 2 / level_size;
      factors_[node] = tower.ToFactor(first_point / half_slots + 2 * (node - level_size));
    }
  }

  template <size_t kNode = 1, size_t kCount = kSlots, typename Value>
  HWY_INLINE void ToCoefficients(Value* x) const {
    constexpr size_t kHalf = kCount / 2;
    if constexpr (kHalf > 1) {
      ToCoefficients<2 * kNode, kHalf>(x);
      ToCoefficients<2 * kNode + 1, kHalf>(x + kHalf);
    }
    const MultiplierType multiply(tower_, factors_[kNode]);
    UNROLL
    for (size_t i = 0; i < kHalf; ++i) {
      x[kHalf + i] = Add(x[kHalf + i], x[i]);
      x[i] = Add(x[i], multiply(x[kHalf + i]));
    }
  }

  // Skips the subtrees that have no slot in `slot_mask`.
  template <size_t kNode = 1, size_t kCount = kSlots, typename Value>
  HWY_INLINE void ToValues(Value* x, uint32_t slot_mask) const {
    constexpr size_t kHalf = kCount / 2;
    if ((slot_mask & ((1U << kCount) - 1) << (kNode * kCount - kSlots)) == 0) return;
    const MultiplierType multiply(tower_, factors_[kNode]);
    UNROLL
    for (size_t i = 0; i < kHalf; ++i) {
      x[i] = Add(x[i], multiply(x[kHalf + i]));
      x[kHalf + i] = Add(x[kHalf + i], x[i]);
    }
    if constexpr (kHalf > 1) {
      ToValues<2 * kNode, kHalf>(x, slot_mask);
      ToValues<2 * kNode + 1, kHalf>(x + kHalf, slot_mask);
    }
  }

 private:
  const Tower& tower_;
  Tower::Factor factors_[kSlots];
};

enum class Direction { kToCoefficients, kToValues };

// `butterflies` is a copy, so that stores to rows do not force its members to be reloaded.
template <Direction kDirection, typename MultiplierType, size_t kSlots>
void TransformSlots(const Butterflies butterflies) {
  constexpr bool kIsGeneral = std::is_same_v<MultiplierType, Multiplier>;
  constexpr size_t kValueBytes = kIsGeneral ? kSymbolsBytes : kVectorBytes;
  const ButterflyTree<MultiplierType, kSlots> tree(*butterflies.tower, butterflies.first_point);
  for (size_t i = 0; i < butterflies.bytes; i += kValueBytes) {
    PrefetchRows<kValueBytes>(butterflies.prefetch, 0, i);
    std::conditional_t<kIsGeneral, Symbols, Vector> x[kSlots];
    UNROLL
    for (size_t s = 0; s < kSlots; ++s) {
      const bool is_zero =
          kDirection == Direction::kToCoefficients && (butterflies.slot_mask >> s & 1) == 0;
      LoadValue(is_zero ? kZeroBlock.data() : butterflies.input + s * butterflies.slot_stride + i,
                x[s]);
    }
    if constexpr (kDirection == Direction::kToCoefficients) {
      tree.ToCoefficients(x);
    } else {
      tree.ToValues(x, butterflies.slot_mask);
    }
    UNROLL
    for (size_t s = 0; s < kSlots; ++s) {
      uint8_t* target = butterflies.output + s * butterflies.slot_stride + i;
      if constexpr (kDirection == Direction::kToCoefficients) {
        StoreOrAccumulate(x[s], butterflies.accumulate, target);
      } else if ((butterflies.slot_mask >> s & 1) != 0) {
        StoreValue(x[s], target);
      }
    }
  }
}

// A leaf's coefficients are one sequential run: a Symbols of each slot in turn.
template <Direction kDirection, Layout kLayout, typename MultiplierType, size_t kSlots>
void TransformLeaf(const Butterflies butterflies, const LeafShards& shards) {
  const Tower& tower = *butterflies.tower;
  constexpr bool kReadsShards = kDirection == Direction::kToCoefficients;
  const ButterflyTree<MultiplierType, kSlots> tree(tower, butterflies.first_point);
  const Converter<kLayout> convert(kReadsShards ? tower.from_stored() : tower.to_stored());
  Tower::Factor scales[kSlots];
  bool is_scaled = false;
  for (size_t s = 0; s < kSlots; ++s) {
    scales[s] = tower.ToFactor(shards.scales[s]);
    is_scaled |= shards.scales[s] > 1;
  }
  for (size_t symbol = 0; symbol < butterflies.bytes / 2; symbol += kVectorBytes) {
    const size_t offset = 2 * symbol * kSlots;
    Symbols x[kSlots];
    UNROLL
    for (size_t s = 0; s < kSlots; ++s) {
      PrefetchRow<kSymbolsBytes>(butterflies.prefetch, s, 2 * symbol);
      if constexpr (!kReadsShards) {
        LoadValue(butterflies.input + offset + s * kSymbolsBytes, x[s]);
      } else if ((butterflies.slot_mask >> s & 1) != 0) {
        x[s] = convert(ReadShard<kLayout>(shards.inputs[s], symbol));
        if (is_scaled) x[s] = MultiplierType(tower, scales[s])(x[s]);
      } else {
        x[s] = {hn::Zero(Bytes()), hn::Zero(Bytes())};
      }
    }
    PrefetchRows<kSymbolsBytes>(butterflies.prefetch, kSlots, 2 * symbol);
    if constexpr (kReadsShards) {
      tree.ToCoefficients(x);
    } else {
      tree.ToValues(x, butterflies.slot_mask);
    }
    UNROLL
    for (size_t s = 0; s < kSlots; ++s) {
      if constexpr (kReadsShards) {
        StoreOrAccumulate(x[s], butterflies.accumulate,
                          butterflies.output + offset + s * kSymbolsBytes);
      } else if ((butterflies.slot_mask >> s & 1) != 0) {
        Symbols y = convert(is_scaled ? MultiplierType(tower, scales[s])(x[s]) : x[s]);
        if (shards.inputs[s] != nullptr) y = Add(y, ReadShard<kLayout>(shards.inputs[s], symbol));
        WriteShard<kLayout>(y, shards.outputs[s], symbol);
      }
    }
  }
}

template <Direction kDirection, uint32_t kLevels = kLevelLimits.subfield>
void DispatchSlots(const Butterflies& butterflies) {
  if constexpr (kLevels > 1) {
    if (butterflies.levels < kLevels) {
      return DispatchSlots<kDirection, kLevels - 1>(butterflies);
    }
  }
  if constexpr (kLevels <= kLevelLimits.general) {
    if (butterflies.first_point >= kSubfieldSize) {
      return TransformSlots<kDirection, Multiplier, 1 << kLevels>(butterflies);
    }
  }
  TransformSlots<kDirection, SubfieldMultiplier, 1 << kLevels>(butterflies);
}

template <Direction kDirection, Layout kLayout, uint32_t kLevels = kLevelLimits.general>
void DispatchLeafLevels(const Butterflies& butterflies, const LeafShards& shards) {
  if constexpr (kLevels > 1) {
    if (butterflies.levels < kLevels) {
      return DispatchLeafLevels<kDirection, kLayout, kLevels - 1>(butterflies, shards);
    }
  }
  uint32_t element_bits = butterflies.first_point;
  for (const uint16_t scale : shards.scales) element_bits |= scale;
  if (element_bits >= kSubfieldSize) {
    return TransformLeaf<kDirection, kLayout, Multiplier, 1 << kLevels>(butterflies, shards);
  }
  TransformLeaf<kDirection, kLayout, SubfieldMultiplier, 1 << kLevels>(butterflies, shards);
}

// Any two symbols of GF(2^8) can form a pair, so kBytes shares the loops of kSplit.
template <Direction kDirection>
void DispatchLeaf(const Butterflies& butterflies, const LeafShards& shards) {
  const Layout layout = butterflies.tower->layout();
  if (layout == Layout::kSplit || layout == Layout::kBytes) {
    return DispatchLeafLevels<kDirection, Layout::kSplit>(butterflies, shards);
  }
  DispatchLeafLevels<kDirection, Layout::kPairs>(butterflies, shards);
}

}  // namespace parityd::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
