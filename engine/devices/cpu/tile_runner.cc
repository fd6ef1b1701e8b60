#include "engine/devices/cpu/tile_runner.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>
#include <vector>

#include "engine/devices/cpu/steps.h"
#include "engine/devices/shard_checker.h"
#include "engine/devices/tile_passes.h"

namespace parityd::cpu {
namespace {

class TileRunner {
 public:
  TileRunner(const simd::RowKernel& kernel, const Tile& tile, TileBuffers& buffers)
      : tile_(tile),
        plan_(*tile.plan),
        buffers_(buffers),
        rows_(plan_.row_count()),
        final_shards_(plan_.row_count(), StepContext::kNoShard),
        last_writers_(plan_.row_count()),
        context_{.buffer = buffers.step_rows,
                 .poller = CancellationPoller(tile),
                 .rows = rows_,
                 .final_shards = final_shards_} {
    for (const Step& step : plan_.steps) {
      std::fill_n(&last_writers_[step.target], step.matrix.rows.size(), steps_.size());
      steps_.push_back(step.transform ? PrepareTransformStep(kernel, step, *step.transform)
                                      : PrepareMatrixStep(kernel, step));
    }
    for (uint32_t i = 0; i < plan_.input_count; ++i) final_shards_[i] = i;
  }

  // Returns false if the tile was cancelled.
  bool RunPasses(ShardChecker* checker) {
    for (const TilePass& pass : SplitIntoPasses(tile_, GetMaxPassBytes())) {
      if (checker != nullptr) checker->BeginPass(pass);
      context_.checker = pass.is_packed() ? nullptr : checker;
      context_.row_bytes = pass.row_bytes();
      pass.is_packed() ? RunPackedPass(pass) : RunDirectPass(pass);
      if (context_.poller.cancelled()) return false;
      if (checker != nullptr) checker->FinishPass(context_.poller);
    }
    return !context_.poller.cancelled();
  }

  bool consistent() const { return consistent_; }

 private:
  // Scratch and check rows should stay in the cache, unless small passes slow a step down.
  size_t GetMaxPassBytes() const {
    constexpr size_t kCachedBytes = 256 << 10;
    constexpr size_t kMaxTemporaryBytes = 4 * kMiB;
    size_t min_bytes = 0;
    for (const auto& step : steps_) min_bytes = std::max(min_bytes, step->preferred_row_bytes());
    const size_t row_count = std::max<size_t>(size_t{plan_.scratch_count} + plan_.check_count, 1);
    const size_t bytes =
        std::min(std::max(kCachedBytes / row_count, min_bytes), kMaxTemporaryBytes / row_count);
    return std::clamp(std::bit_floor(bytes), simd::kSimdBlockBytes, ShardChecker::kMaxPassBytes);
  }

  void RunDirectPass(const TilePass& pass) {
    const RowArray temporary = buffers_.plan_rows.AllocateRows(
        size_t{plan_.scratch_count} + plan_.check_count, pass.bytes);
    // No step writes an input.
    const auto get_shard = [&](size_t index) {
      return const_cast<uint8_t*>(tile_.shard(index, pass.first_stripe)) + pass.offset;
    };
    auto row = rows_.begin();
    for (size_t i = 0; i < plan_.input_count; ++i) *row++ = get_shard(i);
    for (size_t i = 0; i < plan_.scratch_count; ++i) *row++ = temporary[i];
    for (size_t i = 0; i < plan_.output_count; ++i) *row++ = get_shard(plan_.input_count + i);
    for (size_t i = 0; i < plan_.check_count; ++i) *row++ = temporary[plan_.scratch_count + i];
    RunSteps();
  }

  // Plans are linear, so zeros in the inputs' padding give zeros in the checks' padding.
  void RunPackedPass(const TilePass& pass) {
    const RowArray packed = buffers_.plan_rows.AllocateRows(plan_.row_count(), pass.row_bytes());
    for (size_t i = 0; i < plan_.row_count(); ++i) rows_[i] = packed[i];
    const ShardPacker packer(tile_, pass);
    packer.PackShards(0, plan_.input_count, packed);
    RunSteps();
    // The rows of a cancelled pass may still hold another tile's data.
    if (context_.poller.cancelled()) return;
    packer.UnpackOutputs({packed[plan_.first_output()], packed.stride});
  }

  void RunSteps() {
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (uint32_t i = 0; i < plan_.output_count; ++i) {
        const size_t row = plan_.first_output() + i;
        final_shards_[row] =
            last_writers_[row] == step ? plan_.input_count + i : StepContext::kNoShard;
      }
      steps_[step]->Run(context_);
      if (context_.poller.cancelled()) return;
    }
    for (size_t row = plan_.first_check(); row < plan_.row_count(); ++row) {
      consistent_ &= IsZeroRow(rows_[row], context_.row_bytes);
    }
  }

  const Tile& tile_;
  const Plan& plan_;
  TileBuffers& buffers_;
  std::vector<uint8_t*> rows_;
  std::vector<uint32_t> final_shards_;
  std::vector<uint32_t> last_writers_;  // For each row, the index of the last step that writes it.
  std::vector<std::unique_ptr<PreparedStep>> steps_;
  StepContext context_;
  bool consistent_ = true;
};

}  // namespace

void RunTile(const simd::RowKernel& kernel, Tile& tile, HostCheck* check, TileBuffers& buffers) {
  std::optional<ShardChecker> checker;
  if (check != nullptr) checker.emplace(tile, *check, buffers.check_rows);
  TileRunner runner(kernel, tile, buffers);
  tile.cancelled = !runner.RunPasses(checker ? &*checker : nullptr);
  tile.consistent = runner.consistent() && !tile.cancelled;
  if (check != nullptr) check->finished = !tile.cancelled;
}

}  // namespace parityd::cpu
