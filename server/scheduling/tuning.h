// The scheduler's tuning constants. They affect speed only. Tile and batch sizes come from each
// device's BatchingHints. Costs are in the units of job_cost.h.
#pragma once

#include <cstddef>

#include "absl/time/time.h"
#include "common/arithmetic.h"

namespace parityd::tuning {

// Costs. The multiply-adds that take as long as transferring, or on the CPU reading, one byte.
inline constexpr double kGpuMultipliesPerByte = 400;
inline constexpr double kCpuMultipliesPerByte = 8;
// Matrix set-up and padding take as long as this many columns.
inline constexpr size_t kSetupColumns = 2048;

// Batching. This fraction of batch_bytes hides the cost of a launch, and leaves the remaining
// tiles to the other dispatch threads.
inline constexpr double kBatchFillFraction = 1.0 / 8;
// A SubmissionBatch is flushed at either limit, so that devices start while more jobs are prepared.
inline constexpr size_t kMaxHeldBytes = 16 * kMiB;
inline constexpr size_t kMaxHeldJobs = 256;
// How long a dispatch thread spins for the next job of a caller that makes blocking calls.
inline constexpr absl::Duration kSpinTimeout = absl::Microseconds(500);

// Inline jobs: the CPU finishes one in less time than a round trip to a GPU.
inline constexpr size_t kMaxInlineShards = 64;
inline constexpr size_t kMaxInlineBytes = size_t{256} << 10;
inline constexpr double kMaxInlineMultiplies = 2e6;

// Offloading: a job within these limits runs on the CPU instead of waiting for a much larger tile.
inline constexpr double kMaxOffloadCost = 16 * kMiB;
inline constexpr double kMaxOffloadMultiplies = 128e6;
inline constexpr double kMinBlockingTileCost = kMiB;
inline constexpr double kMinBlockingCostRatio = 4;

// The CPU in service beside accelerators. It leaves this many CPUs for each GPU's dispatch threads
// and host CRCs.
inline constexpr int kReservedCpusPerGpu = 13;
// It gets a tile only if it is predicted to finish that tile this many times sooner.
inline constexpr double kMinCpuSpeedup = 1.25;
// Cost per second before any measurement, and the weight of that guess in measured time.
inline constexpr double kPriorAcceleratorThroughput = 50e9;
inline constexpr double kPriorCpuThreadThroughput = 8e9;
inline constexpr double kPriorSeconds = 1e-4;
// Measurements lose half of their weight in this time.
inline constexpr absl::Duration kThroughputHalfLife = absl::Milliseconds(500);

}  // namespace parityd::tuning
