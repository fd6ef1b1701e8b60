// Packs queued tiles into batches, and adds the results to their jobs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/time/time.h"
#include "server/devices/device_supervisor.h"
#include "server/scheduling/job_queue.h"

namespace parityd {

struct JobBatch : DeviceBatch {
  // The tiles read it, and may outlive the scheduler.
  std::function<absl::Time()> now;
  absl::Time start_time;
  std::vector<ColumnRange> ranges;  // One for each tile.
  double max_tile_cost = 0;
  uint64_t host_cost = 0;
  // If the batch has split a job, the number of other threads that should start on it.
  size_t threads_to_wake = 0;
};

struct BatchOptions {
  BatchingHints hints;
  bool on_host = false;
  bool batching = true;
  size_t split_thread_count = 1;  // The threads that one job may occupy.
};

// Moves tiles from `queue` to `batch` until it is full or `queue` is empty; it never waits for
// more. Returns the ranges that it discarded because their jobs had failed, expired or been
// cancelled.
std::vector<ColumnRange> FillBatch(JobQueue& queue, const BatchOptions& options, JobBatch& batch);

// Adds the CRCs and verdicts of a successful batch to its jobs. Needs no lock.
void MergeTileResults(const JobBatch& batch, size_t device_index);

}  // namespace parityd
