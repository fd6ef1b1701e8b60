#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/random/random.h"
#include "engine/devices/digest_report.h"
#include "engine/devices/opencl/digest_reader.h"
#include "engine/devices/opencl/launches.h"
#include "engine/devices/opencl/multiply_choice.h"
#include "engine/devices/opencl/step_tasks.h"
#include "engine/devices/opencl/transfer_layout.h"
#include "kernels/tasks.h"

namespace parityd {

// The sizes of the device buffers that a pass may fill.
struct PassLimits {
  size_t transfer_buffer_bytes = 0;  // Of the input buffer, and of the output buffer.
  size_t work_buffer_bytes = 0;
};

// The uploads, launches and downloads for as much of a batch as fits in the device's buffers. Calls
// no OpenCL function.
class Pass {
 public:
  Pass(PassLimits limits, std::span<uint8_t> upload_staging, std::span<uint8_t> download_staging,
       const PinnedRanges& pinned);

  void Clear();
  bool empty() const { return reports_.empty(); }

  // Returns false, and adds nothing, if the part does not fit.
  bool TryAdd(Tile& tile, const TilePart& part, const MultiplyChoice& choice);

  // Call once, after the last TryAdd and before inputs() is uploaded.
  std::vector<Launch> FinalizeLaunches();
  // Adds the launches' tasks to the uploads and sets `tasks_offset`. FinalizeLaunches calls it.
  void StageTasks(std::span<Launch> launches);

  const TransferLayout& inputs() const { return inputs_; }
  // Its staged transfer has the digests. Only its direct transfers write the tiles' memory.
  const TransferLayout& outputs() const { return outputs_; }

  // The allocations that the kernels access in place, in the order of their arguments.
  std::span<const ExternalMemory* const> external_memory() const { return external_memory_; }
  bool writes_external_memory() const { return writes_external_memory_; }

  std::span<DigestReport> reports() { return reports_; }
  // After the staged download: completes the reports, and clears `consistent` of each tile with a
  // non-zero check row. Returns false if a digest is not from this pass.
  bool ReadDigestReports();

 private:
  struct PlanResources {
    size_t array_count = 0;
    size_t array_bytes = 0;
    StepResources steps;  // The maximum vectors and rows of any step, and the sum of the phases.
  };
  struct PlanOffsets {
    std::vector<std::vector<uint32_t>> arrays;  // For each step.
    uint32_t matrix = 0;
    bool is_expanded = false;  // Whether a tile of this pass has added the expand tasks.
  };
  // Where the device writes the results for one report.
  struct PendingReport {
    Tile* tile = nullptr;
    uint32_t flag_offset = 0;
    DigestResults results;
  };

  PlanResources GetPlanResources(const Plan& plan) const;
  void AddPlan(const Plan& plan, const PlanResources& resources);
  uint32_t AllocateWork(size_t vector_count);
  // Both lay out the shards, complete `task`'s tables, and list the report's ranges.
  void AddShards(const Tile& tile, kernel::DigestTask& task, DigestReport& report);
  std::span<const kernel::Checksum> AddRuns(ShardRuns& input_runs, ShardRuns& output_runs,
                                            uint32_t checksum_nonce, kernel::DigestTask& task,
                                            DigestReport& report);
  // Returns the offset of the word that a non-zero check row sets.
  uint32_t AddCodingTasks(const Plan& plan, const PlanResources& resources,
                          const kernel::DigestTask& task, const MultiplyChoice& choice);

  size_t work_vectors_;
  size_t max_matrix_vectors_;
  TransferLayout inputs_;
  TransferLayout outputs_;

  size_t used_work_vectors_ = 0;
  LaunchList launches_;
  LaunchList final_launches_;  // These follow the last phase, so that all tiles share them.
  absl::flat_hash_map<const Plan*, PlanOffsets> plans_;
  std::vector<DigestReport> reports_;
  std::vector<PendingReport> pending_reports_;
  std::vector<const ExternalMemory*> external_memory_;
  bool writes_external_memory_ = false;
  DigestReader digest_reader_;
  absl::InsecureBitGen random_;
};

}  // namespace parityd
