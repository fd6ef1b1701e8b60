// Estimates of device time. A column is one byte of every shard of one stripe.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/operations/job.h"
#include "server/scheduling/tuning.h"

namespace parityd {

inline size_t GetColumnCount(const Job& job) { return job.stripe_count * job.shard_bytes; }
inline size_t GetTotalBytes(const Job& job) { return job.shard_count() * GetColumnCount(job); }

inline const VerifiablePlan& GetHostPlan(const Job& job) {
  return job.plan->host_plan ? *job.plan->host_plan : *job.plan;
}

inline double EstimateMultiplies(const VerifiablePlan& plan, size_t column_count) {
  return plan.cost * static_cast<double>(column_count + tuning::kSetupColumns);
}

// The time of one tile on an accelerator, in bytes on the bus. Fair shares use this unit.
inline double EstimateCost(const Job& job, size_t column_count) {
  return static_cast<double>(column_count * job.shard_count()) +
         EstimateMultiplies(*job.plan, column_count) / tuning::kGpuMultipliesPerByte;
}

// The time on one CPU thread, in bytes read or written. Exactly proportional to `column_count`, so
// that a backlog can be kept as a sum while its ranges are split.
inline uint64_t EstimateHostCost(const Job& job, size_t column_count) {
  const double arithmetic = GetHostPlan(job).cost / tuning::kCpuMultipliesPerByte;
  return column_count * (job.shard_count() + static_cast<uint64_t>(arithmetic));
}

}  // namespace parityd
