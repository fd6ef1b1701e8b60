#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/operations/job.h"
#include "server/scheduling/fair_queue.h"
#include "server/scheduling/job_cost.h"

namespace parityd {

// A submitted job. An abandoned batch may keep it long after its callback has run.
struct JobState {
  Job job;
  JobCallback callback;
  std::vector<const ExternalMemory*> external_memory;  // Job::GetExternalMemory().

  // Guarded by the scheduler's mutex.
  int range_count = 1;  // Queued or running.
  absl::Status status;

  std::mutex result_mutex;
  JobResult result;
  absl::InlinedVector<size_t, 2> device_indexes;
};

// Consecutive columns of a job, numbered as in tiling.h.
struct ColumnRange {
  const Job& job() const { return state->job; }

  std::shared_ptr<JobState> state;
  size_t first = 0;
  size_t count = 0;
  int fault_count = 0;
  size_t min_tile_count = 0;  // 0 until a dispatch thread decides how to split the range.
};

// Ranges that wait for a device. Flows get fair shares, and a flow's jobs alternate tile by tile.
class JobQueue {
 public:
  bool empty() const { return ranges_.empty(); }
  size_t size() const { return ranges_.size(); }
  uint64_t host_cost() const { return host_cost_; }

  void Push(ColumnRange range) {
    host_cost_ += EstimateHostCost(range.job(), range.count);
    const Flow flow = GetFlow(range.job().context);
    ranges_.Push(flow, std::move(range));
  }

  ColumnRange& Front() { return ranges_.Front(); }

  // Removes Front() at no charge to its flow.
  ColumnRange Discard() { return Pop(0); }

  // Removes the first `column_count` columns of Front(), and queues the remainder last in its flow.
  ColumnRange PopColumns(size_t column_count) {
    ColumnRange range = Pop(EstimateCost(Front().job(), column_count));
    if (column_count < range.count) {
      ++range.state->range_count;
      Push({range.state, range.first + column_count, range.count - column_count, range.fault_count,
            range.min_tile_count > 1 ? range.min_tile_count - 1 : range.min_tile_count});
    }
    return {std::move(range.state), range.first, column_count, range.fault_count};
  }

 private:
  ColumnRange Pop(double cost) {
    ColumnRange range = ranges_.Pop(cost);
    host_cost_ -= EstimateHostCost(range.job(), range.count);
    return range;
  }

  FairQueue<ColumnRange> ranges_;
  uint64_t host_cost_ = 0;
};

}  // namespace parityd
