#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/devices/digest_report.h"
#include "engine/devices/opencl/transfer_layout.h"
#include "kernels/tasks.h"

namespace parityd {

// A tile with external memory, divided into the shards that a pass transfers like any others and
// those that its kernels access in place. Calls no OpenCL function.
class InPlaceTile {
 public:
  // `pass_memory` lists the allocations that the pass's earlier tiles use.
  InPlaceTile(const Tile& tile, std::span<const ExternalMemory* const> pass_memory);
  InPlaceTile(const InPlaceTile&) = delete;

  // Has only the shards in host memory.
  const Tile& host_tile() const { return host_tile_; }
  // `pass_memory`, and then this tile's other allocations. The kernels' arguments have this order.
  const std::vector<const ExternalMemory*>& memory() const { return memory_; }
  bool writes_external_memory() const { return host_outputs_.size() < tile_.outputs.size(); }

  // The upload metadata that one call of AddShardTables allocates.
  size_t GetTableBytes() const;
  // Returns `host_task`, whose tables locate the shards of host_tile(), with new tables in the
  // format of -DIN_PLACE that locate all shards.
  kernel::DigestTask AddShardTables(kernel::DigestTask host_task, const TilePart& part,
                                    TransferLayout& uploads) const;
  // Converts the ranges of a report on host_tile() to those of the whole tile.
  void AddExternalRanges(DigestReport& report) const;

 private:
  bool skips_crcs() const { return tile_.skips_crcs && host_tile_.shard_count() == 0; }

  const Tile& tile_;
  std::vector<const ExternalMemory*> memory_;
  // For each shard, 1 + the index of its allocation in `memory_`, or 0 for host memory.
  std::vector<uint8_t> buffer_numbers_;
  std::vector<const uint8_t*> host_inputs_;
  std::vector<uint8_t*> host_outputs_;
  Tile host_tile_;
};

}  // namespace parityd
