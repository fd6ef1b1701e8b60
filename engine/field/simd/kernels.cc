// Highway includes this file once for each target that is not disabled here.
#define HWY_WANT_AVX3_DL
#define HWY_COMPILE_ALL_ATTAINABLE
// The portable kernel is twice as fast on plain bytes as on emulated vectors.
#define HWY_BROKEN_EMU128 1
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3_DL | HWY_AVX3 | HWY_AVX2 | HWY_SSSE3 | HWY_NEON | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/field/simd/kernels.cc"
#include "hwy/foreach_target.h"

#include "engine/field/row_kernel.h"
#include "engine/field/simd/butterflies-inl.h"
#include "engine/field/simd/products-inl.h"
#include "engine/field/simd/rows-inl.h"

// The class is compiled for the baseline instruction set, so any processor can construct it.
namespace parityd::simd::HWY_NAMESPACE {

class TargetKernel final : public RowKernel {
 public:
  void MultiplyAdd(const Tower& tower, Tower::Factor factor, const uint8_t* source, uint8_t* target,
                   size_t bytes) const override {
    MultiplyAddElements(tower, factor, source, target, bytes);
  }

  void MultiplyShards(const Tower& tower, const RowProduct& product) const override {
    switch (tower.layout()) {
      case Layout::kBytes:
        return MultiplyBytes(tower, product, 0);
      case Layout::kPairs:
      case Layout::kBigEndianPairs:
        return MultiplySymbols<Layout::kPairs, 3>(tower, product);
      case Layout::kSplit:
        if (product.in_subfield) return MultiplySymbols<Layout::kSplit, 2>(tower, product);
        return MultiplySymbols<Layout::kSplit, 3>(tower, product);
    }
  }

  void Unpack(const Tower& tower, const uint8_t* shard, uint8_t* row, size_t plane_count,
              size_t bytes, RowList prefetch) const override {
    if (tower.layout() == Layout::kSplit) {
      return UnpackRow<Layout::kSplit>(tower, shard, row, plane_count, bytes, prefetch);
    }
    UnpackRow<Layout::kPairs>(tower, shard, row, plane_count, bytes, prefetch);
  }

  void MultiplyPlanes(const Tower& tower, const RowProduct& product,
                      size_t map_index) const override {
    MultiplyBytes(tower, product, map_index);
  }

  void Pack(const Tower& tower, const uint8_t* row, size_t plane_count, const uint8_t* addend,
            uint8_t* shard, size_t bytes, RowList prefetch) const override {
    if (tower.layout() == Layout::kSplit) {
      return PackRow<Layout::kSplit>(tower, row, plane_count, addend, shard, bytes, prefetch);
    }
    PackRow<Layout::kPairs>(tower, row, plane_count, addend, shard, bytes, prefetch);
  }

  LevelLimits level_limits() const override { return kLevelLimits; }

  void LeafToCoefficients(const Butterflies& butterflies, const LeafShards& shards) const override {
    DispatchLeaf<Direction::kToCoefficients>(butterflies, shards);
  }

  void TransformToCoefficients(const Butterflies& butterflies) const override {
    DispatchSlots<Direction::kToCoefficients>(butterflies);
  }

  void TransformToValues(const Butterflies& butterflies) const override {
    DispatchSlots<Direction::kToValues>(butterflies);
  }

  void LeafToValues(const Butterflies& butterflies, const LeafShards& shards) const override {
    DispatchLeaf<Direction::kToValues>(butterflies, shards);
  }
};

const RowKernel* GetKernel() {
  static const RowKernel* const kernel = new TargetKernel;
  return kernel;
}

}  // namespace parityd::simd::HWY_NAMESPACE

#if HWY_ONCE
namespace parityd::simd {

std::vector<NamedKernel> ListSupportedKernels() {
  int64_t supported = hwy::SupportedTargets();
#if HWY_ARCH_X86
  // Highway 1.0 does not test for GFNI, and a hypervisor can hide it.
  if (!__builtin_cpu_supports("gfni")) supported &= ~HWY_AVX3_DL;
#endif
  std::vector<NamedKernel> kernels;
  const auto add_kernel = [&](const char* name, int64_t target, const RowKernel* (*get_kernel)()) {
    if (get_kernel != nullptr && (supported & target) != 0) kernels.push_back({name, get_kernel()});
  };
  add_kernel("gfni", HWY_AVX3_DL, HWY_CHOOSE_AVX3_DL(GetKernel));
  add_kernel("avx512", HWY_AVX3, HWY_CHOOSE_AVX3(GetKernel));
  add_kernel("avx2", HWY_AVX2, HWY_CHOOSE_AVX2(GetKernel));
  add_kernel("ssse3", HWY_SSSE3, HWY_CHOOSE_SSSE3(GetKernel));
  add_kernel("neon", HWY_NEON, HWY_CHOOSE_NEON(GetKernel));
  kernels.push_back({"portable", (HWY_CHOOSE_FALLBACK(GetKernel))()});
  return kernels;
}

}  // namespace parityd::simd
#endif
