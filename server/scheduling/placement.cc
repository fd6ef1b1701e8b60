#include "server/scheduling/placement.h"

#include <algorithm>
#include <cmath>

#include "server/scheduling/job_cost.h"
#include "server/scheduling/tiling.h"
#include "server/scheduling/tuning.h"

namespace parityd {

bool IsInlineJob(const Job& job) {
  return job.context.allow_inline_execution && !job.is_on_device() &&
         job.shard_count() <= tuning::kMaxInlineShards &&
         GetTotalBytes(job) <= tuning::kMaxInlineBytes &&
         EstimateMultiplies(GetHostPlan(job), GetColumnCount(job)) <= tuning::kMaxInlineMultiplies;
}

bool ShouldOffloadToHost(const Job& job, double running_tile_cost) {
  const size_t column_count = GetColumnCount(job);
  const double cost = EstimateCost(job, column_count);
  return !job.context.background && cost <= tuning::kMaxOffloadCost &&
         EstimateMultiplies(GetHostPlan(job), column_count) <= tuning::kMaxOffloadMultiplies &&
         running_tile_cost >=
             std::max(tuning::kMinBlockingTileCost, tuning::kMinBlockingCostRatio * cost);
}

int GetHostThreadLimit(int host_thread_count, int cpu_count, int gpu_count) {
  if (gpu_count == 0) return host_thread_count;
  return std::clamp(cpu_count - gpu_count * tuning::kReservedCpusPerGpu, 0, host_thread_count);
}

void ThroughputEstimator::AddSample(double cost, absl::Duration elapsed, absl::Time now) {
  if (elapsed <= absl::ZeroDuration()) return;
  const double decay = GetDecayFactor(now);
  total_cost_ = total_cost_ * decay + cost;
  total_seconds_ = total_seconds_ * decay + absl::ToDoubleSeconds(elapsed);
  updated_at_ = now;
}

double ThroughputEstimator::GetThroughput(absl::Time now) const {
  const double decay = GetDecayFactor(now);
  return (total_cost_ * decay + prior_ * tuning::kPriorSeconds) /
         (total_seconds_ * decay + tuning::kPriorSeconds);
}

double ThroughputEstimator::GetDecayFactor(absl::Time now) const {
  return std::exp2(
      -std::max(absl::FDivDuration(now - updated_at_, tuning::kThroughputHalfLife), 0.0));
}

bool HostFinishesSooner(const Job& job, size_t tile_width, size_t queued_columns,
                        const HostLoad& host, const AcceleratorLoad& accelerators) {
  if (host.thread_count == 0) return false;
  const size_t thread_count = host.thread_count;
  const size_t parallelism =
      std::min(GetSplitCount(job, tile_width, host.hints, thread_count), thread_count);
  const uint64_t cost_per_thread =
      host.backlog_cost / thread_count + EstimateHostCost(job, tile_width) / parallelism;
  const double host_seconds = static_cast<double>(cost_per_thread) / host.thread_throughput;
  const double accelerator_seconds =
      (accelerators.running_cost + EstimateCost(job, queued_columns)) / accelerators.throughput;
  return host_seconds * tuning::kMinCpuSpeedup <= accelerator_seconds;
}

}  // namespace parityd
