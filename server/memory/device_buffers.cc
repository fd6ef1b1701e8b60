#include "server/memory/device_buffers.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/gpu_uuid.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

absl::StatusOr<Device*> FindImportingDevice(const std::string& uuid,
                                            std::span<Device* const> devices) {
  std::vector<std::string> others;
  for (Device* device : devices) {
    const DeviceInfo& info = device->info();
    if (info.native) continue;
    if (!info.missing_import_extension.empty()) {
      others.push_back(
          absl::StrCat(info.id, " lacks the OpenCL extension ", info.missing_import_extension));
      if (info.uuid == uuid) return absl::FailedPreconditionError(others.back());
    } else if (info.uuid == uuid) {
      return device;
    } else {
      others.push_back(absl::StrCat(info.id, " is ", FormatGpuUuid(info.uuid)));
    }
  }
  if (others.empty()) {
    return absl::FailedPreconditionError(
        "the daemon uses no GPU, which device buffers require; see parityctl doctor");
  }
  return absl::FailedPreconditionError(absl::StrCat("no device of the daemon can import memory of ",
                                                    FormatGpuUuid(uuid), ": ",
                                                    absl::StrJoin(others, ", ")));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Region>> ImportDeviceBuffer(RegionRequest request,
                                                                 const std::string& token,
                                                                 std::span<Device* const> devices) {
  // Kernels read whole aligned words around a shard.
  constexpr uint64_t kSizeMultiple = 64;
  ASSIGN_OR_RETURN(Device* const device, FindImportingDevice(request.uuid, devices));
  const DeviceInfo& info = device->info();
  if (request.bytes == 0 || request.bytes % kSizeMultiple != 0 ||
      request.bytes > info.memory_bytes) {
    return InvalidArgument(
        "device buffer size is %d; expected a positive multiple of %d, at most the %d bytes of %s",
        request.bytes, kSizeMultiple, info.memory_bytes, info.id);
  }
  if (request.file.get() < 0) {
    return InvalidArgument(
        "the device buffer request has no descriptor, or the daemon has reached its limit of them");
  }
  auto region = std::make_shared<Region>(Region{.size = request.bytes, .token = token});
  ASSIGN_OR_RETURN(region->external_memory,
                   ExternalMemory::Create(std::move(request.file), request.bytes, info.id));
  region->memory.bytes = region->external_memory->addresses;
  ASSIGN_OR_RETURN(
      region->memory.pins.emplace_back(),
      device->ImportMemory(region->external_memory, NonceExchange{request.nonce, token}));
  return region;
}

}  // namespace parityd
