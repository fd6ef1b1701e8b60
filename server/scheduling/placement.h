// Decides which work runs on the host, which is the native CPU device, instead of an accelerator,
// which is any other device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"
#include "engine/devices/device.h"
#include "engine/operations/job.h"

namespace parityd {

// Whether the submitting thread should run `job` itself, if the host may be used.
bool IsInlineJob(const Job& job);

// Whether `job` finishes sooner on the host than behind an accelerator's tile of
// `running_tile_cost`. OpenCL cannot preempt commands, and a tile can take tens of milliseconds.
bool ShouldOffloadToHost(const Job& job, double running_tile_cost);

// The host's threads that can run while `gpu_count` GPUs have the CPUs that they need. May be 0.
int GetHostThreadLimit(int host_thread_count, int cpu_count, int gpu_count);

// Measures cost per second. Old measurements decay toward the prior, so a device that was slow once
// is tried again.
class ThroughputEstimator {
 public:
  explicit ThroughputEstimator(double prior) : prior_(prior) {}

  void AddSample(double cost, absl::Duration elapsed, absl::Time now);
  double GetThroughput(absl::Time now) const;

 private:
  double GetDecayFactor(absl::Time now) const;

  double prior_;
  double total_cost_ = 0;
  double total_seconds_ = 0;
  absl::Time updated_at_;
};

// The accelerators in service, taken together. Costs are from EstimateCost.
struct AcceleratorLoad {
  double throughput = 0;
  double running_cost = 0;
};

// Costs are from EstimateHostCost.
struct HostLoad {
  BatchingHints hints;
  int thread_count = 0;
  double thread_throughput = 0;
  uint64_t backlog_cost = 0;  // Queued or running.
};

// Whether the host would finish `tile_width` columns of `job` before the accelerators could finish
// all of its `queued_columns`. If so, the tile cannot delay the end of the job.
bool HostFinishesSooner(const Job& job, size_t tile_width, size_t queued_columns,
                        const HostLoad& host, const AcceleratorLoad& accelerators);

}  // namespace parityd
