#include "server/devices/device_set.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/arithmetic.h"
#include "common/host_resources.h"
#include "common/status_macros.h"
#include "engine/devices/cpu/cpu_device.h"
#include "engine/verification/health_check_job.h"
#include "server/devices/device_choice.h"
#include "server/devices/replaceable_device.h"

namespace parityd {
namespace {

struct MissingGpu {
  std::string cause;
  std::string hint;  // Empty, or a suffix for `cause` that is too long for the health summary.
};

MissingGpu DiagnoseMissingGpu(const DiscoveryResult& discovery, const DeviceSet& device_set) {
  for (const auto& [info, reason] : device_set.skipped) {
    if (info.is_gpu()) return {absl::StrCat(info.name, ": ", reason.substr(0, reason.find('\n')))};
  }
  if (!discovery.failures.empty()) return {discovery.failures[0]};
  return {discovery.platforms.empty()
              ? "no OpenCL driver found"
              : "none listed by " + absl::StrJoin(discovery.platforms, ", "),
          "; check the GPU driver, its ICD file (such as /etc/OpenCL/vendors/nvidia.icd) and the "
          "container's GPU access"};
}

absl::StatusOr<std::unique_ptr<OpenClDevice>> OpenAndTestDevice(const FoundDevice& found,
                                                                const OpenClOptions& options) {
  if (!found.unusable_reason.empty()) return absl::FailedPreconditionError(found.unusable_reason);
  ASSIGN_OR_RETURN(auto device, OpenClDevice::Open(found, options));
  RETURN_IF_ERROR(RunHealthChecks(*device));
  return device;
}

absl::Status AddOpenClDevice(const FoundDevice& found, const OpenClOptions& options,
                             DeviceSet& device_set) {
  ASSIGN_OR_RETURN(auto device, OpenAndTestDevice(found, options));
  for (const std::string& rejection : device->rejections()) {
    device_set.warnings.push_back(absl::StrCat(found.info.id, " does not use the ", rejection));
  }
  device_set.devices.push_back(MakeReplaceableDevice(
      std::move(device), [found, options]() -> absl::StatusOr<std::unique_ptr<Device>> {
        return OpenAndTestDevice(found, options);
      }));
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateOptions(const DeviceSetOptions& options) {
  const uint64_t bytes = options.opencl.memory_bytes;
  if (bytes == 0 || bytes >= kMiB) return absl::OkStatus();
  return InvalidArgument("--device-memory is %d bytes; expected at least 1 MiB", bytes);
}

absl::StatusOr<DeviceSet> DeviceSet::Open(const DiscoveryResult& discovery,
                                          const DeviceSetOptions& options) {
  const DeviceChoice choice(options.devices);
  RETURN_IF_ERROR(choice.ValidateIds(discovery));
  RETURN_IF_ERROR(ValidateOptions(options));
  DeviceSet set{.requires_gpu = choice.selects_all_gpus() && !choice.allows_cpu_fallback(),
                .automatic = choice.allows_cpu_fallback(),
                .platforms = discovery.platforms,
                .warnings = discovery.failures};
  for (const FoundDevice& found : discovery.devices) {
    if (!choice.Includes(found.info)) {
      const char* reason = choice.selects_all_gpus() ? "not a GPU" : "not listed in --devices";
      set.skipped.push_back(
          {found.info, found.unusable_reason.empty() ? reason : found.unusable_reason});
    } else if (const auto status = AddOpenClDevice(found, options.opencl, set); !status.ok()) {
      if (!choice.selects_all_gpus()) {
        return absl::Status(status.code(),
                            absl::StrCat("cannot open ", found.info.id, ": ", status.message()));
      }
      set.skipped.push_back({found.info, std::string(status.message())});
    }
  }

  const bool lacks_gpu = set.devices.empty() && choice.selects_all_gpus();
  const auto [cause, hint] = lacks_gpu ? DiagnoseMissingGpu(discovery, set) : MissingGpu();
  if (lacks_gpu && set.requires_gpu) {
    return absl::FailedPreconditionError(
        absl::StrCat("--devices=", options.devices, ": no usable GPU (", cause, ")", hint));
  }
  if (!hint.empty()) set.warnings.push_back("no usable GPU" + hint);

  const int threads = options.cpu_threads > 0 ? options.cpu_threads : GetUsableCpuCount();
  const bool standby = !lacks_gpu && !choice.includes_cpu();
  ASSIGN_OR_RETURN(set.devices.emplace_back(),
                   OpenCpuDevice({.threads = threads, .standby = standby}));

  set.summary = "using " + absl::StrJoin(set.devices.begin(), set.devices.end() - (standby ? 1 : 0),
                                         ", ", [](std::string* out, const auto& device) {
                                           out->append(device->info().name);
                                         });
  if (lacks_gpu) absl::StrAppend(&set.summary, "; no GPU (", cause, ")");
  return set;
}

std::vector<Device*> DeviceSet::GetDevicePointers() const {
  std::vector<Device*> pointers(devices.size());
  std::ranges::transform(devices, pointers.begin(), &std::unique_ptr<Device>::get);
  return pointers;
}

std::optional<CostModel> DeviceSet::GetHostCosts() const {
  if (devices.size() == 1 || devices.back()->info().standby) return std::nullopt;
  return devices.back()->costs();
}

bool DeviceSet::has_gpu() const {
  return std::ranges::any_of(devices, [](const auto& device) { return device->info().is_gpu(); });
}

}  // namespace parityd
