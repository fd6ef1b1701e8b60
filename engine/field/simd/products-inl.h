// The loops for a RowProduct. They keep vectors of each target in registers while they iterate over
// the sources.
#if defined(PARITYD_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PARITYD_PRODUCTS_INL_H
#undef PARITYD_PRODUCTS_INL_H
#else
#define PARITYD_PRODUCTS_INL_H
#endif

#include "engine/field/row_kernel.h"
#include "engine/field/simd/symbols-inl.h"

HWY_BEFORE_NAMESPACE();
namespace parityd::simd::HWY_NAMESPACE {

// AVX-512 has 32 registers. With GFNI, one three-way XOR adds the products of two columns.
inline constexpr size_t kVectorsPerIteration = kVectorBytes == 64 ? 4 : 2;
inline constexpr size_t kColumnsPerIteration = HWY_TARGET == HWY_AVX3_DL ? 2 : 1;

// Adds factors[c][r].maps[map_index] * x[c][v] to sums[r][v].
template <size_t kColumns, size_t kRows, size_t kVectors>
HWY_INLINE void AddProducts(const Tower& tower, const Tower::Factor* factors, size_t map_index,
                            const Vector (&x)[kColumns][kVectors],
                            Vector (&sums)[kRows][kVectors]) {
  UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    const ByteMap first(tower.products(), factors[r].maps[map_index]);
    if constexpr (kColumns == 1) {
      UNROLL
      for (size_t v = 0; v < kVectors; ++v) sums[r][v] = Add(sums[r][v], first(x[0][v]));
    } else {
      const ByteMap second(tower.products(), factors[RowProduct::kMaxRows + r].maps[map_index]);
      UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Xor3(sums[r][v], first(x[0][v]), second(x[1][v]));
      }
    }
  }
}

template <size_t kColumns, size_t kRows, size_t kVectors>
HWY_INLINE void AddByteColumns(const Tower& tower, const RowProduct& product, size_t map_index,
                               size_t column, size_t offset, Vector (&sums)[kRows][kVectors]) {
  Vector x[kColumns][kVectors];
  UNROLL
  for (size_t c = 0; c < kColumns; ++c) {
    PrefetchRow<kVectors * kVectorBytes>(product.prefetch, column + c, offset);
    const uint8_t* source = product.sources[column + c] + product.offset + offset;
    UNROLL
    for (size_t v = 0; v < kVectors; ++v) x[c][v] = Load(source + v * kVectorBytes);
  }
  AddProducts(tower, product.factors + column * RowProduct::kMaxRows, map_index, x, sums);
}

template <size_t kRows, size_t kVectors>
HWY_INLINE void MultiplyByteVectors(const Tower& tower, const RowProduct& product, size_t map_index,
                                    size_t offset) {
  const size_t start = product.offset + offset;
  Vector sums[kRows][kVectors];
  UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      sums[r][v] = product.addends.empty() ? hn::Zero(Bytes())
                                           : Load(product.addends[r] + start + v * kVectorBytes);
    }
  }
  size_t column = 0;
  for (; column + kColumnsPerIteration <= product.sources.size(); column += kColumnsPerIteration) {
    AddByteColumns<kColumnsPerIteration>(tower, product, map_index, column, offset, sums);
  }
  if (column < product.sources.size()) {
    AddByteColumns<1>(tower, product, map_index, column, offset, sums);
  }
  PrefetchRows<kVectors * kVectorBytes>(product.prefetch, product.sources.size(), offset);
  UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    uint8_t* target = product.targets[r] + start;
    UNROLL
    for (size_t v = 0; v < kVectors; ++v) Store(sums[r][v], target + v * kVectorBytes);
  }
}

template <size_t kRows = RowProduct::kMaxRows>
void MultiplyBytes(const Tower& tower, const RowProduct& product, size_t map_index) {
  if constexpr (kRows > 1) {
    if (product.targets.size() < kRows) return MultiplyBytes<kRows - 1>(tower, product, map_index);
  }
  constexpr size_t kStepBytes = kVectorsPerIteration * kVectorBytes;
  size_t i = 0;
  for (; i + kStepBytes <= product.bytes; i += kStepBytes) {
    MultiplyByteVectors<kRows, kVectorsPerIteration>(tower, product, map_index, i);
  }
  if constexpr (kStepBytes > kSimdBlockBytes / 2) {
    for (; i < product.bytes; i += kVectorBytes) {
      MultiplyByteVectors<kRows, 1>(tower, product, map_index, i);
    }
  }
}

// sums[p] accumulates the products of plane p. There are 2 planes if the factors are in the
// subfield.
template <size_t kColumns, Layout kLayout, size_t kPlanes, size_t kRows>
HWY_INLINE void AddSymbolColumns(const Tower& tower, const RowProduct& product, size_t column,
                                 size_t symbol, Vector (&sums)[kPlanes][kRows][1]) {
  const Converter<kLayout> from_stored(tower.from_stored());
  Vector planes[3][kColumns][1];
  UNROLL
  for (size_t c = 0; c < kColumns; ++c) {
    PrefetchRow<kSymbolsBytes>(product.prefetch, column + c, 2 * symbol);
    const uint8_t* source = product.sources[column + c] + product.offset;
    const Symbols x = from_stored(ReadShard<kLayout>(source, symbol));
    planes[0][c][0] = x.first;
    planes[1][c][0] = x.second;
    planes[2][c][0] = Add(x.first, x.second);
  }
  UNROLL
  for (size_t p = 0; p < kPlanes; ++p) {
    AddProducts(tower, product.factors + column * RowProduct::kMaxRows, kPlanes == 2 ? 0 : p,
                planes[p], sums[p]);
  }
}

template <Layout kLayout, size_t kPlanes, size_t kRows = RowProduct::kMaxRows>
void MultiplySymbols(const Tower& tower, const RowProduct& product) {
  if constexpr (kRows > 1) {
    if (product.targets.size() < kRows)
      return MultiplySymbols<kLayout, kPlanes, kRows - 1>(tower, product);
  }
  const size_t column_count = product.sources.size();
  for (size_t symbol = 0; symbol < product.bytes / 2; symbol += kVectorBytes) {
    Vector sums[kPlanes][kRows][1];
    UNROLL
    for (size_t i = 0; i < kPlanes * kRows; ++i) sums[i / kRows][i % kRows][0] = hn::Zero(Bytes());
    size_t column = 0;
    for (; column + kColumnsPerIteration <= column_count; column += kColumnsPerIteration) {
      AddSymbolColumns<kColumnsPerIteration, kLayout>(tower, product, column, symbol, sums);
    }
    if (column < column_count) AddSymbolColumns<1, kLayout>(tower, product, column, symbol, sums);
    PrefetchRows<kSymbolsBytes>(product.prefetch, column_count, 2 * symbol);
    const Converter<kLayout> to_stored(tower.to_stored());
    UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      Symbols x = {sums[0][r][0], sums[1][r][0]};
      if constexpr (kPlanes == 3) x = {Add(x.first, x.second), Add(x.first, sums[2][r][0])};
      x = to_stored(x);
      if (!product.addends.empty()) {
        x = Add(x, ReadShard<kLayout>(product.addends[r] + product.offset, symbol));
      }
      WriteShard<kLayout>(x, product.targets[r] + product.offset, symbol);
    }
  }
}

}  // namespace parityd::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
