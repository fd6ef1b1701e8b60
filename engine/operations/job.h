#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/operations/call_context.h"
#include "engine/operations/shard_layout.h"
#include "engine/planning/check_equations.h"

namespace parityd {

// One plan applied to whole shards. The layouts list their shards in the plan's order.
struct Job {
  size_t shard_count() const { return inputs.size() + outputs.size(); }
  bool is_shared() const { return inputs.is_shared() || outputs.is_shared(); }
  // If so, only the device that holds the memory can run the job.
  bool is_on_device() const { return inputs.is_on_device() || outputs.is_on_device(); }
  // The distinct allocations of the buffers at Location::kDevice.
  std::vector<const ExternalMemory*> GetExternalMemory() const {
    std::vector<const ExternalMemory*> allocations;
    for (const ShardLayout* layout : {&inputs, &outputs}) {
      for (const ShardBuffer& buffer : layout->buffers) {
        if (buffer.external_memory != nullptr) allocations.push_back(buffer.external_memory);
      }
    }
    std::ranges::sort(allocations);
    allocations.erase(std::ranges::unique(allocations).begin(), allocations.end());
    return allocations;
  }

  std::shared_ptr<const VerifiablePlan> plan;
  ShardLayout inputs;
  ShardLayout outputs;
  size_t shard_bytes = 0;
  CallContext context;
  // With more than one stripe there are no CRCs of single shards, here or in the result.
  size_t stripe_count = 1;

  // Empty, or the known CRC32C of each input. It replaces the host's pass over the inputs, so the
  // submitter must compare it with JobResult::crcs.
  std::vector<uint32_t> input_crcs;
  // The caller verifies the outputs against JobResult::crcs, so the host does not read them.
  bool caller_verifies_outputs = false;
  // Runs every tile on a private copy of its shards, which no client can change.
  bool rerun_on_private_copy = false;
  // Nobody needs JobResult::crcs, which are then unspecified. Only for a job on a device.
  bool skips_crcs = false;
};

struct JobResult {
  // ABORTED means that a device hung while writing the outputs, and may still write them.
  absl::Status status;
  bool consistent = true;  // Whether the spare inputs agree with the others.
  std::string devices;     // The names of the devices that ran its tiles.
  // The CRC32C of each input and then each output, as the devices held them.
  std::vector<uint32_t> crcs;
};

using JobCallback = std::move_only_function<void(JobResult)>;

}  // namespace parityd
