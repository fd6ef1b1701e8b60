// A transform processes the shards in strips, and each group as a tree, depth first. A node does as
// many levels as the kernel holds in registers, and subtrees without a row are skipped.
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "common/prefetch.h"
#include "engine/devices/cpu/steps.h"

namespace parityd::cpu {
namespace {

constexpr size_t kHalfPageBytes = kPageBytes / 2;

// Whole pages are read fastest, and are used if the two buffers of a group fill at most half of the
// L2 cache. Strips under half a page are slow, and only bound the memory of a large group.
size_t GetStripBytes(uint32_t levels) {
  constexpr size_t kMaxGroupBytes = 4 * kMiB;
  static const size_t cache_bytes = std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0L);
  if (4 * kPageBytes << levels <= cache_bytes) return kPageBytes;
  return std::clamp(kMaxGroupBytes >> levels, simd::kSimdBlockBytes, kHalfPageBytes);
}

// The nodes at one height of the tree.
struct Tier {
  uint32_t first_level = 0;
  uint32_t level_count = 0;
  size_t node_bytes = 0;  // Of a node's coefficients in the current strip.
};

// Leaves first.
std::vector<Tier> DivideLevels(const Transform& transform, simd::LevelLimits limits) {
  const uint32_t last_point = std::max(std::ranges::max(transform.inputs.first_points),
                                       std::ranges::max(transform.outputs.first_points)) +
                              (1U << transform.levels) - 1;
  std::vector<Tier> tiers;
  for (uint32_t level = 0; level < transform.levels; level += tiers.back().level_count) {
    const bool in_subfield = level > 0 && last_point >> level < simd::kSubfieldSize;
    const uint32_t limit = in_subfield ? limits.subfield : limits.general;
    tiers.push_back({level, std::min(limit, transform.levels - level)});
  }
  return tiers;
}

struct Node {
  size_t tier = 0;
  size_t first_slot = 0;  // Counted over all groups of the side.
  uint32_t first_point = 0;
  uint8_t* memory = nullptr;  // For the coefficients of its children.
};

// Finds the slots of a side that have a row.
class SlotOccupancy {
 public:
  explicit SlotOccupancy(const Transform::Side& side) : prefix_counts_(side.slots.size() + 1) {
    for (size_t i = 0; i < side.slots.size(); ++i) {
      prefix_counts_[i + 1] = prefix_counts_[i] + (side.slots[i].scale != 0 ? 1 : 0);
    }
  }

  // Bit i is set if child i of the node has a row.
  uint32_t GetChildMask(const Node& node, const Tier& tier) const {
    const uint32_t* counts = &prefix_counts_[node.first_slot];
    uint32_t mask = 0;
    for (size_t i = 0; i < size_t{1} << tier.level_count; ++i) {
      if (counts[i << tier.first_level] != counts[(i + 1) << tier.first_level]) mask |= 1U << i;
    }
    return mask;
  }

 private:
  std::vector<uint32_t> prefix_counts_;
};

class TransformStep final : public PreparedStep {
 public:
  TransformStep(const simd::RowKernel& kernel, const Step& step, const Transform& transform)
      : kernel_(kernel),
        tower_(simd::Tower::Get(*step.matrix.field)),
        step_(step),
        transform_(transform),
        input_occupancy_(transform.inputs),
        output_occupancy_(transform.outputs),
        strip_bytes_(GetStripBytes(transform.levels)),
        tiers_(DivideLevels(transform, kernel.level_limits())) {
    for (const Transform::Slot slot : transform.inputs.slots) {
      if (slot.scale != 0) access_order_.push_back(step.source + slot.row);
    }
    for (const Transform::Slot slot : transform.outputs.slots) {
      if (slot.scale == 0) continue;
      if (step.addend) access_order_.push_back(*step.addend + slot.row);
      access_order_.push_back(step.target + slot.row);
    }
  }

  size_t preferred_row_bytes() const override { return std::max(strip_bytes_, kHalfPageBytes); }

  void Run(StepContext& context) override {
    context_ = &context;
    context.prefetcher.Start(context.rows, access_order_, context.row_bytes, strip_bytes_);
    for (offset_ = 0; offset_ < context.row_bytes && !context.poller.cancelled();
         offset_ += strip_bytes_) {
      bytes_ = std::min(strip_bytes_, context.row_bytes - offset_);
      RunStrip();
    }
  }

 private:
  void RunStrip() {
    // A block of padding after each node maps its siblings to different cache sets.
    for (size_t child_bytes = bytes_; Tier& tier : tiers_) {
      child_bytes = tier.node_bytes = (child_bytes << tier.level_count) + simd::kSimdBlockBytes;
    }
    const RowArray memory = context_->buffer.AllocateRows(2, tiers_.back().node_bytes);
    uint8_t* const coefficients = memory[1];
    const auto get_root = [&](const Transform::Side& side, size_t group) {
      return Node{tiers_.size() - 1, group << transform_.levels, side.first_points[group],
                  memory[0]};
    };
    for (size_t i = 0; i < transform_.inputs.first_points.size(); ++i) {
      ComputeCoefficients(get_root(transform_.inputs, i), coefficients, i > 0);
    }
    for (size_t i = 0; i < transform_.outputs.first_points.size(); ++i) {
      ComputeValues(get_root(transform_.outputs, i), coefficients);
    }
  }

  void ComputeCoefficients(const Node& node, uint8_t* output, bool accumulate) {
    if (PollCancellation(node)) return;
    simd::Butterflies butterflies = MakeButterflies(node, input_occupancy_);
    butterflies.output = output;
    butterflies.accumulate = accumulate;
    if (node.tier == 0) return ReadLeaf(node, butterflies);
    ForEachSetBit(butterflies.slot_mask, [&](size_t i) {
      const Node child = GetChild(node, i);
      ComputeCoefficients(child, child.memory, false);
    });
    butterflies.input = node.memory;
    ApplyButterflies(&simd::RowKernel::TransformToCoefficients, node, butterflies);
  }

  void ComputeValues(const Node& node, const uint8_t* input) {
    if (PollCancellation(node)) return;
    simd::Butterflies butterflies = MakeButterflies(node, output_occupancy_);
    butterflies.input = input;
    if (node.tier == 0) return WriteLeaf(node, butterflies);
    butterflies.output = node.memory;
    ApplyButterflies(&simd::RowKernel::TransformToValues, node, butterflies);
    ForEachSetBit(butterflies.slot_mask, [&](size_t i) {
      const Node child = GetChild(node, i);
      ComputeValues(child, child.memory);
    });
  }

  void ReadLeaf(const Node& node, simd::Butterflies& butterflies) {
    const Transform::Slot* slots = &transform_.inputs.slots[node.first_slot];
    simd::LeafShards shards;
    ForEachSetBit(butterflies.slot_mask, [&](size_t i) {
      shards.inputs[i] = GetStrip(step_.source + slots[i].row);
      shards.scales[i] = slots[i].scale;
    });
    butterflies.prefetch =
        context_->prefetcher.AdvanceAndTake(std::popcount(butterflies.slot_mask));
    kernel_.LeafToCoefficients(butterflies, shards);
    ForEachSetBit(butterflies.slot_mask, [&](size_t i) {
      context_->CheckStrip(step_.source + slots[i].row, offset_, bytes_);
    });
  }

  void WriteLeaf(const Node& node, simd::Butterflies& butterflies) {
    const Transform::Slot* slots = &transform_.outputs.slots[node.first_slot];
    simd::LeafShards shards;
    ForEachSetBit(butterflies.slot_mask, [&](size_t i) {
      if (step_.addend) shards.inputs[i] = GetStrip(*step_.addend + slots[i].row);
      shards.outputs[i] = GetStrip(step_.target + slots[i].row);
      shards.scales[i] = slots[i].scale;
    });
    const size_t target_count = std::popcount(butterflies.slot_mask);
    butterflies.prefetch =
        context_->prefetcher.AdvanceAndTake(target_count * (step_.addend ? 2 : 1));
    kernel_.LeafToValues(butterflies, shards);
    ForEachSetBit(butterflies.slot_mask, [&](size_t i) {
      if (step_.addend) context_->CheckStrip(*step_.addend + slots[i].row, offset_, bytes_);
      context_->CheckStrip(step_.target + slots[i].row, offset_, bytes_);
    });
  }

  // Treats each child as one slot, including the padding inside it, whose contents do not matter.
  // The slots are processed in chunks so that prefetching is spread over the whole node.
  void ApplyButterflies(void (simd::RowKernel::*apply)(const simd::Butterflies&) const,
                        const Node& node, simd::Butterflies chunk) {
    chunk.slot_stride = tiers_[node.tier - 1].node_bytes;
    for (size_t remaining = chunk.slot_stride - simd::kSimdBlockBytes; remaining != 0;) {
      chunk.bytes = std::min(preferred_row_bytes(), remaining);
      chunk.prefetch = context_->prefetcher.TakeStrips(chunk.bytes == bytes_ ? 2 : 0);
      (kernel_.*apply)(chunk);
      chunk.input += chunk.bytes;
      chunk.output += chunk.bytes;
      remaining -= chunk.bytes;
    }
  }

  simd::Butterflies MakeButterflies(const Node& node, const SlotOccupancy& occupancy) const {
    const Tier& tier = tiers_[node.tier];
    return {.tower = &tower_,
            .levels = tier.level_count,
            .first_point = node.first_point >> tier.first_level,
            .slot_mask = occupancy.GetChildMask(node, tier),
            .bytes = bytes_};
  }

  Node GetChild(const Node& node, size_t index) const {
    const uint32_t slot = index << tiers_[node.tier].first_level;
    return {node.tier - 1, node.first_slot + slot, node.first_point + slot,
            node.memory + index * tiers_[node.tier - 1].node_bytes};
  }

  uint8_t* GetStrip(size_t row) const { return context_->rows[row] + offset_; }

  bool PollCancellation(const Node& node) const {
    const Tier& tier = tiers_[node.tier];
    return context_->poller.Poll(tier.node_bytes * tier.level_count);
  }

  template <typename Visitor>
  static void ForEachSetBit(uint32_t mask, Visitor visit) {
    for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
  }

  const simd::RowKernel& kernel_;
  const simd::Tower& tower_;
  const Step& step_;
  const Transform& transform_;
  const SlotOccupancy input_occupancy_;
  const SlotOccupancy output_occupancy_;
  const size_t strip_bytes_;
  std::vector<Tier> tiers_;
  std::vector<uint32_t> access_order_;

  StepContext* context_ = nullptr;
  size_t offset_ = 0;  // Of the current strip.
  size_t bytes_ = 0;
};

}  // namespace

std::unique_ptr<PreparedStep> PrepareTransformStep(const simd::RowKernel& kernel, const Step& step,
                                                   const Transform& transform) {
  return std::make_unique<TransformStep>(kernel, step, transform);
}

}  // namespace parityd::cpu
