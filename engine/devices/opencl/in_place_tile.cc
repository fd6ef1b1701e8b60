#include "engine/devices/opencl/in_place_tile.h"

#include <algorithm>
#include <utility>

#include "common/arithmetic.h"

namespace parityd {

static_assert(ExternalMemory::kMaxPerJob <= kernel::kExternalBufferCount);

InPlaceTile::InPlaceTile(const Tile& tile, std::span<const ExternalMemory* const> pass_memory)
    : tile_(tile), memory_(pass_memory.begin(), pass_memory.end()) {
  for (const ExternalMemory* allocation : tile.external_memory) {
    if (!std::ranges::contains(memory_, allocation)) memory_.push_back(allocation);
  }
  buffer_numbers_.reserve(tile.shard_count());
  const auto classify = [&](auto shards, auto& host_shards) {
    for (auto* shard : shards) {
      const auto found = std::ranges::find_if(
          memory_, [&](const ExternalMemory* allocation) { return allocation->Contains(shard); });
      buffer_numbers_.push_back(found == memory_.end() ? 0 : found - memory_.begin() + 1);
      if (found == memory_.end()) host_shards.push_back(shard);
    }
  };
  classify(tile.inputs, host_inputs_);
  classify(tile.outputs, host_outputs_);
  host_tile_ = {.inputs = host_inputs_,
                .outputs = host_outputs_,
                .offset = tile.offset,
                .bytes = tile.bytes,
                .stripes = tile.stripes};
}

size_t InPlaceTile::GetTableBytes() const {
  return RoundUp(tile_.shard_count() * (tile_.stripes.count > 1 ? 2 : 1), 2) * sizeof(uint64_t);
}

kernel::DigestTask InPlaceTile::AddShardTables(kernel::DigestTask host_task, const TilePart& part,
                                               TransferLayout& uploads) const {
  const bool is_strided = tile_.stripes.count > 1;
  const size_t shard_count = tile_.shard_count();
  const size_t input_count = tile_.inputs.size();
  const size_t host_count = host_tile_.shard_count();
  // Both tables have the starts of all shards, and then their strides if there are several stripes.
  const auto host_table = uploads.GetStagedArray<uint32_t>(host_task.inputs.starts_offset,
                                                           host_count * (is_strided ? 2 : 1));
  const uint32_t table_offset = uploads.AllocateMetadata(GetTableBytes());
  const auto table =
      uploads.GetStagedArray<uint64_t>(table_offset, shard_count * (is_strided ? 2 : 1));
  for (size_t i = 0, host_index = 0; i < shard_count; ++i) {
    const uint64_t number = buffer_numbers_[i];
    if (number == 0) {
      table[i] = host_table[host_index];
      if (is_strided) table[shard_count + i] = host_table[host_count + host_index];
      ++host_index;
      continue;
    }
    const uint8_t* start = tile_.shard(i, part.first_stripe) + part.offset;
    table[i] = number << kernel::kBufferNumberShift |
               static_cast<uint64_t>(start - memory_[number - 1]->addresses.data());
    if (!is_strided) continue;
    table[shard_count + i] =
        i < input_count ? tile_.stripes.input_stride : tile_.stripes.output_stride;
  }

  const auto point_to_table = [&](kernel::ShardTable& shards, size_t first_shard) {
    shards.starts_offset = table_offset + first_shard * sizeof(uint64_t);
    if (is_strided) shards.strides_offset = shards.starts_offset + shard_count * sizeof(uint64_t);
  };
  point_to_table(host_task.inputs, 0);
  point_to_table(host_task.outputs, input_count);
  host_task.skips_crcs = skips_crcs() ? 1 : 0;
  return host_task;
}

void InPlaceTile::AddExternalRanges(DigestReport& report) const {
  if (tile_.stripes.count > 1 || skips_crcs()) return;
  const std::vector<HostRange> host_ranges = std::exchange(report.ranges, {});
  report.ranges.reserve(buffer_numbers_.size());
  for (size_t host_index = 0; const uint8_t number : buffer_numbers_) {
    report.ranges.push_back(number == 0
                                ? host_ranges[host_index++]
                                : HostRange{.width = report.part.bytes, .is_external = true});
  }
  report.input_range_count = tile_.inputs.size();
}

}  // namespace parityd
