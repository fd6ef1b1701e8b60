#include "server/server_resources.h"

#include <algorithm>
#include <utility>

#include "common/host_resources.h"
#include "server/calls/handlers.h"
#include "server/calls/limits.h"

namespace parityd {
namespace {

// At least the largest request with the largest reply.
uint64_t GetStagingBytes(uint64_t memory_bytes) {
  return std::clamp(memory_bytes / 4 / kMiB * kMiB, 2 * kMaxMessageBytes + 32 * kMiB, 512 * kMiB);
}

uint64_t GetPlanCacheBytes(uint64_t memory_bytes) {
  return std::min(memory_bytes / 16, 256 * kMiB);
}

// An integrated GPU's buffers are host memory.
uint64_t GetDevicePoolBytes(const DeviceSet& device_set) {
  uint64_t bytes = 0;
  for (const auto& device : device_set.devices) bytes += device->info().host_pool_bytes;
  return bytes;
}

uint64_t GetFixedBytes(const DeviceSet& device_set, uint64_t memory_bytes) {
  return GetPlanCacheBytes(memory_bytes) + GetDevicePoolBytes(device_set);
}

}  // namespace

uint64_t ServerResources::Options::GetMemoryBytes() const {
  return memory_bytes != 0 ? memory_bytes : std::max(GetUsableMemoryBytes() / 4, kMinMemoryBytes);
}

absl::Status ServerResources::Options::Validate() const {
  if (GetMemoryBytes() >= kMinMemoryBytes) return absl::OkStatus();
  return InvalidArgument("--memory is %d bytes; expected at least %d MiB", memory_bytes,
                         kMinMemoryBytes / kMiB);
}

absl::StatusOr<std::unique_ptr<ServerResources>> ServerResources::Create(
    const DeviceSet& device_set, std::vector<FileDescriptor> region_listeners,
    const Options& options) {
  RETURN_IF_ERROR(options.Validate());
  Options resolved = options;
  resolved.scheduler.inline_jobs_on_standby_host = device_set.automatic;
  const uint64_t memory_bytes = resolved.memory_bytes = options.GetMemoryBytes();
  const uint64_t staging_bytes = GetStagingBytes(memory_bytes);
  if (const uint64_t min_bytes = staging_bytes + GetFixedBytes(device_set, memory_bytes);
      min_bytes > memory_bytes) {
    return InvalidArgument(
        "--memory is %d bytes; expected at least %d, since --device-memory takes %d bytes of host "
        "memory",
        memory_bytes, min_bytes, GetDevicePoolBytes(device_set));
  }
  ASSIGN_OR_RETURN(PinnedMemory staging,
                   PinnedMemory::CreatePrivate(staging_bytes, device_set.GetDevicePointers()));
  return std::unique_ptr<ServerResources>(
      new ServerResources(device_set, std::move(region_listeners), resolved, std::move(staging)));
}

ServerResources::ServerResources(const DeviceSet& device_set,
                                 std::vector<FileDescriptor> region_listeners,
                                 const Options& options, PinnedMemory staging)
    : devices_(device_set.GetDevicePointers()),
      timeouts_{options.stall_timeout, options.admission_timeout},
      staging_(std::move(staging)),
      budget_(options.memory_bytes, GetFixedBytes(device_set, options.memory_bytes),
              staging_.bytes),
      workspaces_(budget_, devices_),
      regions_(std::move(region_listeners), devices_, budget_, workspaces_),
      plan_cache_(GetPlanCacheBytes(options.memory_bytes), devices_[0]->costs(),
                  device_set.GetHostCosts()),
      scheduler_(devices_, options.scheduler),
      planners_(plan_cache_, budget_),
      executor_(planners_, scheduler_, budget_),
      copy_pool_(std::clamp(GetUsableCpuCount() / 2, 2, 16)) {}

std::vector<CoderMethod> ServerResources::GetCoderMethods() {
  using enum Operation;
  using enum MessageKind;
  const CallEnvironment environment{budget_, read_history_, copy_pool_, call_metrics_, timeouts_};
  const auto unary = [&](Operation operation, MessageKind kind) {
    return [=, this] { return NewCodingCall(environment, executor_, regions_, operation, kind); };
  };
  const auto stream = [&](Operation operation) {
    return [=, this] { return NewTileStreamCall(environment, executor_, regions_, operation); };
  };
  return {{"Encode", unary(kEncode, kSingle)},
          {"EncodeBatch", unary(kEncode, kBatch)},
          {"EncodeStream", stream(kEncode)},
          {"EncodeProgressive",
           [=, this] { return NewProgressiveCall(environment, executor_, regions_, workspaces_); }},
          {"Reconstruct", unary(kReconstruct, kSingle)},
          {"ReconstructBatch", unary(kReconstruct, kBatch)},
          {"ReconstructStream", stream(kReconstruct)},
          {"Verify", unary(kVerify, kSingle)},
          {"Locate", unary(kLocate, kSingle)},
          {"Update", unary(kUpdate, kSingle)},
          {"CodeStrided", unary({}, kStrided)},
          {"ChooseShards", [=, this] { return NewChooseShardsCall(environment, planners_); }}};
}

ServerStats ServerResources::GetStats() const {
  ServerStats stats{.jobs = scheduler_.stats(),
                    .calls = call_metrics_.GetTotals(),
                    .memory = budget_.GetStats(),
                    .plans = plan_cache_.stats(),
                    .region_count = regions_.GetRegionCount()};
  for (const Device* device : devices_) stats.devices.push_back(device->info());
  return stats;
}

void ServerResources::RunMaintenance(absl::Time now) {
  workspaces_.FreeIdle(now);
  budget_.ExpireWaiters(now);
}

}  // namespace parityd
