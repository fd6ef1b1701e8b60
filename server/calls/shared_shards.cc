#include "server/calls/shared_shards.h"

#include <limits>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "common/shard_overlap.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

absl::Status CheckDeviceBuffers(const Job& job) {
  const std::vector<const ExternalMemory*> allocations = job.GetExternalMemory();
  if (allocations.size() > ExternalMemory::kMaxPerJob) {
    return InvalidArgument("the shards lie in %d device buffers; expected at most %d",
                           allocations.size(), ExternalMemory::kMaxPerJob);
  }
  for (const ExternalMemory* memory : allocations) {
    if (memory->device_id == allocations[0]->device_id) continue;
    return InvalidArgument("the shards lie in device buffers of %s and %s; expected one device",
                           allocations[0]->device_id, memory->device_id);
  }
  return absl::OkStatus();
}

absl::Status CheckJobLayouts(const Job& job) {
  if (job.is_on_device()) RETURN_IF_ERROR(CheckDeviceBuffers(job));
  return CheckNoShardOverlap({job.inputs.shards, job.inputs.stripe_stride},
                             {job.outputs.shards, job.outputs.stripe_stride}, job.shard_bytes,
                             job.stripe_count);
}

absl::StatusOr<ShardLayout> MakeStridedLayout(const v1::StridedLayout& placement, const char* name,
                                              size_t shard_count, const Job& job,
                                              const RegionAccess& regions) {
  if (shard_count == 0) return ShardLayout();
  if (placement.region().empty()) {
    return InvalidArgument("CodeStridedRequest.%s.region is empty; expected a region's token",
                           name);
  }
  const auto& positions = placement.positions();
  if (!positions.empty() && std::cmp_not_equal(positions.size(), shard_count)) {
    return InvalidArgument("CodeStridedRequest.%s has %d positions, expected 0 or %d", name,
                           positions.size(), shard_count);
  }
  ASSIGN_OR_RETURN(std::shared_ptr<const Region> region, regions.Find(placement.region()));
  ShardLayout layout{.stripe_stride = job.stripe_count > 1 ? placement.stripe_stride() : 0};
  const absl::uint128 extent =
      absl::uint128(job.stripe_count - 1) * layout.stripe_stride + job.shard_bytes;
  for (size_t i = 0; i < shard_count; ++i) {
    const uint64_t position = positions.empty() ? i : positions[static_cast<int>(i)];
    const absl::uint128 offset =
        absl::uint128(position) * placement.shard_stride() + placement.base();
    if (std::max(offset, extent) > std::numeric_limits<uint64_t>::max()) {
      return InvalidArgument("CodeStridedRequest.%s overflows 64 bits at position %d", name,
                             position);
    }
    ASSIGN_OR_RETURN(
        layout.shards.emplace_back(),
        region->GetAddress(static_cast<uint64_t>(offset), static_cast<uint64_t>(extent)));
  }
  layout.buffers.push_back(MakeRegionBuffer(std::move(region)));
  return layout;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Region>> RegionAccess::Find(const std::string& token) const {
  if (!is_local) return InvalidArgument("shared memory may be used only over a Unix socket");
  return registry.Find(token);
}

absl::Status BindSharedShards(const v1::SharedMemory& placement, size_t input_count,
                              size_t output_count, const RegionAccess& regions, Job& job) {
  const size_t count = input_count + output_count;
  const auto& numbers = placement.region_numbers();
  if (std::cmp_not_equal(placement.offsets_size(), count)) {
    return InvalidArgument("got %d offsets, expected %d: one for each input and each output",
                           placement.offsets_size(), count);
  }
  if (!numbers.empty() && numbers.size() != placement.offsets_size()) {
    return InvalidArgument("got %d region numbers, expected 0 or %d", numbers.size(), count);
  }
  struct UsedRegion {
    std::shared_ptr<const Region> region;
    const ShardLayout* last_layout = nullptr;
  };
  std::vector<UsedRegion> used;
  for (const std::string& token : placement.regions()) {
    ASSIGN_OR_RETURN(used.emplace_back().region, regions.Find(token));
  }
  job.inputs.shards.reserve(input_count);
  job.outputs.shards.reserve(output_count);
  for (int i = 0; i < placement.offsets_size(); ++i) {
    const uint32_t number = numbers.empty() ? 0 : numbers[i];
    if (number >= used.size()) {
      return InvalidArgument("region number %d is out of range; SharedMemory.regions has size %d",
                             number, used.size());
    }
    auto& [region, last_layout] = used[number];
    ShardLayout& layout = std::cmp_less(i, input_count) ? job.inputs : job.outputs;
    if (std::exchange(last_layout, &layout) != &layout) {
      layout.buffers.push_back(MakeRegionBuffer(region));
    }
    ASSIGN_OR_RETURN(layout.shards.emplace_back(),
                     region->GetAddress(placement.offsets(i), job.shard_bytes));
  }
  return CheckJobLayouts(job);
}

absl::Status BindSharedShards(const StridedPlacement& placement, size_t input_count,
                              size_t output_count, const RegionAccess& regions, Job& job) {
  ASSIGN_OR_RETURN(job.inputs,
                   MakeStridedLayout(placement.inputs, "inputs", input_count, job, regions));
  ASSIGN_OR_RETURN(job.outputs,
                   MakeStridedLayout(placement.outputs, "outputs", output_count, job, regions));
  return CheckJobLayouts(job);
}

}  // namespace parityd
