// SIMD operations on rows of symbols, compiled once for each instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/field/tower.h"

namespace parityd::simd {

// Row sizes are multiples of this: the 16-bit symbols whose low bytes fill the widest vector.
inline constexpr size_t kSimdBlockBytes = 128;

// As a `prefetch` argument: rows that the operation prefetches while it computes, line by line and
// for as many bytes as it processes.
using RowList = std::span<const uint8_t* const>;

// targets = factors * sources + addends.
struct RowProduct {
  static constexpr size_t kMaxRows = 4;

  const Tower::Factor* factors = nullptr;  // Column-major, kMaxRows for each column.
  bool in_subfield = false;                // May be true if every factor is; it saves time.
  RowList sources;                         // At least 1.
  RowList addends;                         // Empty, or one for each target, which it may equal.
  std::span<uint8_t* const> targets;       // 1 to kMaxRows.
  size_t offset = 0;                       // Added to each source, addend and target.
  size_t bytes = 0;
  RowList prefetch;
};

// Consecutive levels of an additive FFT in a Cantor basis, on 2^levels slots of `bytes` each.
// Between operations, symbols are in the tower's form and in an order of the kernel's choice.
struct Butterflies {
  const Tower* tower = nullptr;
  uint32_t levels = 1;
  uint32_t first_point = 0;  // Of slot 0, shifted right by the number of lower levels.
  // Bit s is clear if slot s is zero (to coefficients) or not needed (to values). It is then not
  // read, or not written.
  uint32_t slot_mask = 0;
  bool accumulate = false;  // To coefficients only: add to `output` instead of overwriting it.
  const uint8_t* input = nullptr;
  uint8_t* output = nullptr;  // May equal `input`.
  size_t slot_stride = 0;
  size_t bytes = 0;
  RowList prefetch;
};

// The shards of the slots at the lowest levels of a transform, which are called a leaf.
struct LeafShards {
  static constexpr size_t kMaxSlots = 8;

  std::array<const uint8_t*, kMaxSlots> inputs{};  // Sources, or addends (null for none).
  std::array<uint8_t*, kMaxSlots> outputs{};
  std::array<uint16_t, kMaxSlots> scales{};  // 0 outside the slot mask.
};

// The number of transform levels whose slots fit in the registers.
struct LevelLimits {
  uint32_t general = 1;   // For leaves, and for any factors.
  uint32_t subfield = 1;  // If first_point is below kSubfieldSize.
};

// Pointers may have any alignment. Thread-safe.
class RowKernel {
 public:
  virtual ~RowKernel() = default;

  // target += factor * source, on little-endian 16-bit elements of any field.
  virtual void MultiplyAdd(const Tower& tower, Tower::Factor factor, const uint8_t* source,
                           uint8_t* target, size_t bytes) const = 0;

  // All rows are in the layout of a shard.
  virtual void MultiplyShards(const Tower& tower, const RowProduct& product) const = 0;

  // For products with many rows, which convert each source only once. An unpacked row has 2 or 3
  // planes of bytes / 2 each: a, b and a + b (see Tower).
  virtual void Unpack(const Tower& tower, const uint8_t* shard, uint8_t* row, size_t plane_count,
                      size_t bytes, RowList prefetch) const = 0;
  // Multiplies subfield elements by Factor::maps[map_index]. product.bytes is a multiple of
  // kSimdBlockBytes / 2.
  virtual void MultiplyPlanes(const Tower& tower, const RowProduct& product,
                              size_t map_index) const = 0;
  // shard = row + addend. With 3 planes, `row` holds the three products of Tower::Factor. `addend`
  // is in the layout of a shard, and may be null or equal `shard`.
  virtual void Pack(const Tower& tower, const uint8_t* row, size_t plane_count,
                    const uint8_t* addend, uint8_t* shard, size_t bytes,
                    RowList prefetch) const = 0;

  virtual LevelLimits level_limits() const = 0;
  // Reads and scales shards.inputs, and writes bytes << levels of coefficients to `output`.
  virtual void LeafToCoefficients(const Butterflies& butterflies,
                                  const LeafShards& shards) const = 0;
  virtual void TransformToCoefficients(const Butterflies& butterflies) const = 0;
  virtual void TransformToValues(const Butterflies& butterflies) const = 0;
  // Reads bytes << levels of coefficients from `input`, and writes their scaled values plus
  // shards.inputs to shards.outputs.
  virtual void LeafToValues(const Butterflies& butterflies, const LeafShards& shards) const = 0;
};

struct NamedKernel {
  std::string name;
  const RowKernel* kernel = nullptr;
};

// The kernels of this build that this processor supports, fastest first, before the self-test.
std::vector<NamedKernel> ListSupportedKernels();

}  // namespace parityd::simd
