// The operations on a single row.
#if defined(PARITYD_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PARITYD_ROWS_INL_H
#undef PARITYD_ROWS_INL_H
#else
#define PARITYD_ROWS_INL_H
#endif

#include "engine/field/row_kernel.h"
#include "engine/field/simd/symbols-inl.h"

HWY_BEFORE_NAMESPACE();
namespace parityd::simd::HWY_NAMESPACE {

template <Layout kLayout>
void UnpackRow(const Tower& tower, const uint8_t* shard, uint8_t* row, size_t plane_count,
               size_t bytes, RowList prefetch) {
  const Converter<kLayout> from_stored(tower.from_stored());
  const size_t plane_bytes = bytes / 2;
  for (size_t i = 0; i < plane_bytes; i += kVectorBytes) {
    PrefetchRows<kSymbolsBytes>(prefetch, 0, 2 * i);
    const Symbols x = from_stored(ReadShard<kLayout>(shard, i));
    Store(x.first, row + i);
    Store(x.second, row + plane_bytes + i);
    if (plane_count == 3) Store(Add(x.first, x.second), row + 2 * plane_bytes + i);
  }
}

template <Layout kLayout>
void PackRow(const Tower& tower, const uint8_t* row, size_t plane_count, const uint8_t* addend,
             uint8_t* shard, size_t bytes, RowList prefetch) {
  const Converter<kLayout> to_stored(tower.to_stored());
  const size_t plane_bytes = bytes / 2;
  for (size_t i = 0; i < plane_bytes; i += kVectorBytes) {
    PrefetchRows<kSymbolsBytes>(prefetch, 0, 2 * i);
    Symbols x = {Load(row + i), Load(row + plane_bytes + i)};
    if (plane_count == 3) {
      x = {Add(x.first, x.second), Add(x.first, Load(row + 2 * plane_bytes + i))};
    }
    x = to_stored(x);
    if (addend != nullptr) x = Add(x, ReadShard<kLayout>(addend, i));
    WriteShard<kLayout>(x, shard, i);
  }
}

inline void MultiplyAddElements(const Tower& tower, Tower::Factor factor, const uint8_t* source,
                                uint8_t* target, size_t bytes) {
  constexpr Layout kPairs = Layout::kPairs;
  const Converter<kPairs> from_element(tower.from_element());
  const Converter<kPairs> to_element(tower.to_element());
  const Multiplier multiply(tower, factor);
  for (size_t i = 0; i < bytes / 2; i += kVectorBytes) {
    const Symbols product = to_element(multiply(from_element(ReadShard<kPairs>(source, i))));
    WriteShard<kPairs>(Add(product, ReadShard<kPairs>(target, i)), target, i);
  }
}

}  // namespace parityd::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
