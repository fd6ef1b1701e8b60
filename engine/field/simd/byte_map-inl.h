// Vectors of bytes, and the one operation that differs between instruction sets: a linear map.
// The headers in this directory are compiled once for each Highway target, so their guards toggle.
#if defined(PARITYD_BYTE_MAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PARITYD_BYTE_MAP_INL_H
#undef PARITYD_BYTE_MAP_INL_H
#else
#define PARITYD_BYTE_MAP_INL_H
#endif

#include "common/prefetch.h"
#include "engine/field/row_kernel.h"
#include "hwy/highway.h"

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace parityd::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Bytes = hn::ScalableTag<uint8_t>;
using Vector = hn::Vec<Bytes>;
inline constexpr size_t kVectorBytes = hn::MaxLanes(Bytes());

HWY_INLINE Vector Load(const uint8_t* source) { return hn::LoadU(Bytes(), source); }
HWY_INLINE void Store(Vector vector, uint8_t* target) { hn::StoreU(vector, Bytes(), target); }

// Prefetches kBytes at `offset` of rows[index], if it exists, into the L2 cache. Loops call it
// between their loads, because a burst of prefetches stalls the core.
template <size_t kBytes>
HWY_INLINE void PrefetchRow(RowList rows, size_t index, size_t offset) {
  if (index >= rows.size() || (kBytes < kCacheLineBytes && offset % kCacheLineBytes != 0)) return;
  UNROLL
  for (size_t i = 0; i < kBytes; i += kCacheLineBytes) {
    __builtin_prefetch(rows[index] + offset + i, 0, 2);
  }
}

// The same for every row from `first_index` on.
template <size_t kBytes>
HWY_INLINE void PrefetchRows(RowList rows, size_t first_index, size_t offset) {
  _Pragma("GCC unroll 1") for (size_t index = first_index; index < rows.size(); ++index) {
    PrefetchRow<kBytes>(rows, index, offset);
  }
}

// One map of a ByteMaps, applied to each byte of a vector.
class ByteMap {
 public:
#if HWY_TARGET == HWY_AVX3_DL
  template <size_t kCount>
  HWY_INLINE ByteMap(const ByteMaps<kCount>& maps, size_t index)
      : matrix_(
            hn::BitCast(Bytes(), hn::Set(hn::ScalableTag<uint64_t>(), maps.bit_matrices[index]))) {}

  // Assembly, because the intrinsic needs GFNI among the target's attributes, and Highway 1.0
  // omits it.
  HWY_INLINE Vector operator()(Vector x) const {
    Vector image;
    asm("vgf2p8affineqb $0, %2, %1, %0" : "=v"(image.raw) : "v"(x.raw), "v"(matrix_.raw));
    return image;
  }

 private:
  Vector matrix_;
#elif HWY_TARGET == HWY_SCALAR
  template <size_t kCount>
  HWY_INLINE ByteMap(const ByteMaps<kCount>& maps, size_t index)
      : table_(maps.nibble_tables[index].data()) {}

  HWY_INLINE Vector operator()(Vector x) const {
    const uint8_t byte = hn::GetLane(x);
    return hn::Set(Bytes(), table_[byte & 15] ^ table_[16 + (byte >> 4)]);
  }

 private:
  const uint8_t* table_;
#else
  template <size_t kCount>
  HWY_INLINE ByteMap(const ByteMaps<kCount>& maps, size_t index)
      : low_(hn::LoadDup128(Bytes(), &maps.nibble_tables[index][0])),
        high_(hn::LoadDup128(Bytes(), &maps.nibble_tables[index][16])) {}

  // Where several maps take the same vector, the compiler splits it into nibbles only once.
  HWY_INLINE Vector operator()(Vector x) const {
    return hn::Xor(hn::TableLookupBytes(low_, hn::And(x, hn::Set(Bytes(), 15))),
                   hn::TableLookupBytes(high_, hn::ShiftRight<4>(x)));
  }

 private:
  Vector low_;
  Vector high_;
#endif
};

}  // namespace parityd::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
