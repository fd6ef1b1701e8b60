#include "server/scheduling/batching.h"

#include <algorithm>
#include <utility>

#include "engine/verification/crc_accumulator.h"
#include "server/scheduling/job_cost.h"
#include "server/scheduling/tiling.h"
#include "server/scheduling/tuning.h"

namespace parityd {
namespace {

void AddTile(ColumnRange range, bool on_host, JobBatch& batch) {
  const Job& job = range.job();
  const Plan& plan = on_host ? GetHostPlan(job).plan : job.plan->plan;
  Tile& tile = batch.tiles.emplace_back(MakeTile(job, plan, range.first, range.count));
  tile.is_cancelled = [&job, &batch] { return !job.context.CheckActive(batch.now()).ok(); };
  tile.external_memory = range.state->external_memory;
  tile.skips_crcs = job.skips_crcs;

  TileVerification& verification = batch.verifications.emplace_back();
  verification.equations = &job.plan->equations;
  verification.shared = job.is_shared();
  verification.rerun_on_private_copy = job.rerun_on_private_copy;
  verification.caller_verifies_inputs = job.is_shared() && !job.input_crcs.empty();
  verification.caller_verifies_outputs = job.caller_verifies_outputs;
  if (range.count == job.shard_bytes) verification.expected_crcs = job.input_crcs;

  const double cost = EstimateCost(job, range.count);
  batch.cost += cost;
  batch.max_tile_cost = std::max(batch.max_tile_cost, cost);
  batch.host_cost += EstimateHostCost(job, range.count);
  batch.ranges.push_back(std::move(range));
}

}  // namespace

std::vector<ColumnRange> FillBatch(JobQueue& queue, const BatchOptions& options, JobBatch& batch) {
  const BatchingHints& hints = options.hints;
  const double full_cost =
      options.batching ? static_cast<double>(hints.batch_bytes) * tuning::kBatchFillFraction : 0;
  std::vector<ColumnRange> discarded;
  while (!queue.empty() && batch.cost <= full_cost) {
    ColumnRange& range = queue.Front();
    const Job& job = range.job();
    range.state->status.Update(job.context.CheckActive(batch.start_time));
    if (!range.state->status.ok()) {
      discarded.push_back(queue.Discard());
      continue;
    }
    const bool is_new = range.min_tile_count == 0;
    const size_t tile_count =
        is_new ? GetSplitCount(job, range.count, hints, options.split_thread_count)
               : range.min_tile_count;
    const size_t width = GetNextTileWidth(job, range.first, range.count, hints, tile_count);
    // The tiles of a split job need separate threads, and a small tile must not wait for a large
    // one.
    const bool runs_alone = tile_count > 1 || EstimateCost(job, width) > full_cost;
    if (runs_alone && !batch.tiles.empty()) break;
    if (is_new) batch.threads_to_wake = std::min(tile_count, options.split_thread_count) - 1;
    range.min_tile_count = tile_count;
    AddTile(queue.PopColumns(width), options.on_host, batch);
    if (runs_alone) break;
  }
  return discarded;
}

void MergeTileResults(const JobBatch& batch, size_t device_index) {
  for (size_t i = 0; i < batch.tiles.size(); ++i) {
    const Tile& tile = batch.tiles[i];
    if (tile.cancelled) continue;
    JobState& state = *batch.ranges[i].state;
    const std::lock_guard lock(state.result_mutex);
    state.result.consistent &= tile.consistent;
    if (state.job.stripe_count == 1) {
      AccumulateCrcs(batch.verifications[i].crcs, state.job.shard_bytes - tile.offset - tile.bytes,
                     state.result.crcs);
    }
    if (!std::ranges::contains(state.device_indexes, device_index)) {
      state.device_indexes.push_back(device_index);
    }
  }
}

}  // namespace parityd
