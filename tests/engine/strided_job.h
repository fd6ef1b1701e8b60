#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "engine/planning/check_equations.h"
#include "tests/support/stripes.h"

namespace parityd::testing {

// Page-aligned memory, as Device::PinMemory requires.
inline std::shared_ptr<uint8_t> MapPages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return {static_cast<uint8_t*>(pages), [bytes](uint8_t* memory) { munmap(memory, bytes); }};
}

inline VerifiablePlan MakeVerifiablePlan(const PlanRequest& request, const CostModel& costs = {}) {
  return AddCheckEquations(request, MakeShardPlan(request, costs).value(), costs).value();
}

struct StridedShape {
  enum class Order {
    kStripeMajor,  // Stripe after stripe, each with its shards in index order.
    kPacked,       // The inputs of every stripe, then the outputs of every stripe.
    kShardMajor,   // Shard 0 of every stripe, then shard 1, and so on.
  };

  size_t shard_bytes = 0;
  size_t stripe_count = 1;
  Order order = Order::kStripeMajor;
  size_t shard_padding = 0;  // After every shard.
  size_t group_padding = 0;  // After every stripe, or for kShardMajor after every shard index.
};

// Stripes of reference data in one buffer, with their outputs erased. The buffer's other bytes are
// random.
class StridedJob {
 public:
  StridedJob(const CodeSpec& code, const VerifiablePlan& plan, const StridedShape& shape,
             uint64_t seed)
      : plan_(plan), shape_(shape) {
    LayOutShards(code);
    FillSeeded(memory(), seed);
    std::vector<Shards> stripes;
    for (size_t i = 0; i < std::min<size_t>(shape.stripe_count, 5); ++i) {
      stripes.push_back(MakeReferenceStripe(code, shape.shard_bytes, 5 * seed + i));
    }
    std::mt19937_64 random(seed);
    Indexes indexes = plan.input_indexes;
    indexes.append_range(plan.output_indexes);
    for (size_t stripe = 0; stripe < shape.stripe_count; ++stripe) {
      const Shards& shards = stripes[random() % stripes.size()];
      for (size_t i = 0; i < indexes.size(); ++i) {
        std::ranges::copy(shards[indexes[i]], GetShard(i, stripe).begin());
      }
    }
    expected_.assign_range(memory());
    EraseOutputs();
  }

  const std::shared_ptr<uint8_t>& pages() const { return pages_; }
  std::span<uint8_t> memory() const { return {pages_.get(), memory_bytes_}; }

  // `index` counts the plan's inputs, then its outputs.
  std::span<uint8_t> GetShard(size_t index, size_t stripe) const {
    return {const_cast<uint8_t*>(MakeTile().shard(index, stripe)), shape_.shard_bytes};
  }

  Tile MakeTile() const { return MakeTile(0, shape_.stripe_count); }
  Tile MakeTile(size_t first_stripe, size_t stripe_count) const {
    return {.plan = &plan_.plan,
            .inputs = inputs_,
            .outputs = outputs_,
            .bytes = shape_.shard_bytes,
            .stripes = {first_stripe, stripe_count, input_stride_, output_stride_}};
  }

  void EraseOutputs() const {
    for (size_t stripe = 0; stripe < shape_.stripe_count; ++stripe) {
      for (uint8_t* output : outputs_) {
        std::fill_n(output + stripe * output_stride_, shape_.shard_bytes, 0xEE);
      }
    }
  }

  // Whether the outputs are correct and no other byte has changed.
  bool HasExpectedBytes() const { return std::ranges::equal(memory(), expected_); }

 private:
  void LayOutShards(const CodeSpec& code) {
    using enum StridedShape::Order;
    const auto& [shard_bytes, stripe_count, order, shard_padding, group_padding] = shape_;
    const size_t pitch = shard_bytes + shard_padding;
    const size_t shard_stride = order == kShardMajor ? stripe_count * pitch + group_padding : pitch;
    const auto get_stride = [&](size_t packed_count) {
      if (shape_.order == kShardMajor) return pitch;
      return (shape_.order == kPacked ? packed_count : code.shard_count()) * pitch +
             shape_.group_padding;
    };
    input_stride_ = get_stride(plan_.input_indexes.size());
    output_stride_ = get_stride(plan_.output_indexes.size());
    memory_bytes_ = RoundUp((stripe_count + 1) * (code.shard_count() * pitch + 2 * group_padding) +
                                code.shard_count() * group_padding,
                            4096);
    pages_ = MapPages(memory_bytes_);
    uint8_t* output_base = pages_.get() + (order == kPacked ? stripe_count * input_stride_ : 0);
    for (size_t i = 0; i < plan_.input_indexes.size(); ++i) {
      inputs_.push_back(pages_.get() +
                        (order == kPacked ? i : plan_.input_indexes[i]) * shard_stride);
    }
    for (size_t i = 0; i < plan_.output_indexes.size(); ++i) {
      outputs_.push_back(output_base +
                         (order == kPacked ? i : plan_.output_indexes[i]) * shard_stride);
    }
  }

  const VerifiablePlan& plan_;
  StridedShape shape_;
  size_t input_stride_ = 0;
  size_t output_stride_ = 0;
  size_t memory_bytes_ = 0;
  std::shared_ptr<uint8_t> pages_;
  std::vector<const uint8_t*> inputs_;
  std::vector<uint8_t*> outputs_;
  Shard expected_;
};

}  // namespace parityd::testing
