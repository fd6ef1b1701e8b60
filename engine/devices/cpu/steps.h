// The two implementations of a Step: matrix product and transform.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "engine/devices/cancellation_poller.h"
#include "engine/devices/prefetcher.h"
#include "engine/devices/row_buffer.h"
#include "engine/devices/shard_checker.h"
#include "engine/field/row_kernel.h"
#include "engine/planning/plan.h"

namespace parityd::cpu {

// The state that the steps of one tile share.
struct StepContext {
  static constexpr uint32_t kNoShard = UINT32_MAX;

  // A step calls this for each strip that it has read or finished writing.
  void CheckStrip(size_t row, size_t offset, size_t bytes) {
    if (checker != nullptr && final_shards[row] != kNoShard) {
      checker->AddStrip(final_shards[row], offset, bytes, prefetcher);
    }
  }

  RowBuffer& buffer;
  CancellationPoller poller;
  Prefetcher prefetcher;
  std::span<uint8_t* const> rows;  // The plan's rows in this pass, in the layout of a shard.
  size_t row_bytes = 0;            // A multiple of kSimdBlockBytes.
  ShardChecker* checker = nullptr;
  // For each row, its index as in Tile::shard, or kNoShard if it has none or a later step writes
  // it.
  std::span<const uint32_t> final_shards;
};

// A step with the tables that all passes of a tile share. The Step must outlive it.
class PreparedStep {
 public:
  virtual ~PreparedStep() = default;

  // The step is slower on shorter rows.
  virtual size_t preferred_row_bytes() const = 0;
  // Returns early, with invalid targets, if context.poller reports cancellation.
  virtual void Run(StepContext& context) = 0;
};

std::unique_ptr<PreparedStep> PrepareMatrixStep(const simd::RowKernel& kernel, const Step& step);
std::unique_ptr<PreparedStep> PrepareTransformStep(const simd::RowKernel& kernel, const Step& step,
                                                   const Transform& transform);

}  // namespace parityd::cpu
