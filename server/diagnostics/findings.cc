#include "server/diagnostics/findings.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/gpu_uuid.h"
#include "common/rpc/doctor_report.h"
#include "server/diagnostics/encode_benchmark.h"

namespace parityd {
namespace {

v1::Finding MakeMeasurement(const std::string& detail,
                            std::initializer_list<std::pair<std::string, double>> figures) {
  v1::Finding finding = MakeFinding(v1::VERDICT_OK, detail);
  for (const auto& [name, value] : figures) (*finding.mutable_figures())[name] = value;
  return finding;
}

void SetWarning(v1::Finding& finding, const std::string& remedy) {
  finding.set_verdict(v1::VERDICT_WARNING);
  finding.set_remedy(remedy);
}

v1::Finding DescribeMissingGpu(v1::Verdict verdict, const std::string& outcome,
                               const GpuDriverFiles& driver_files) {
  const std::string write_icd =
      absl::StrCat("echo libnvidia-opencl.so.1 > ",
                   (std::filesystem::path(driver_files.icd_directory) / "nvidia.icd").string());
  if (driver_files.nvidia_node && !driver_files.nvidia_icd) {
    return MakeFinding(verdict, outcome + ": NVIDIA GPU present, but no ICD file",
                       "Create the file and restart parityd: " + write_icd);
  }
  if (driver_files.nvidia_node) {
    return MakeFinding(verdict, outcome + ": NVIDIA's OpenCL library does not load or finds no GPU",
                       "Install libnvidia-opencl.so.1 matching the kernel driver's version. In a "
                       "container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility.");
  }
  if (driver_files.amd_node) {
    return MakeFinding(verdict, outcome + ": AMD GPU present, but no OpenCL driver lists it",
                       "Install AMD's OpenCL runtime, and add parityd's user to the render group.");
  }
  return MakeFinding(
      verdict, outcome + ": no OpenCL driver lists a GPU",
      absl::StrCat(
          "If the host has a GPU, install its driver and pass it to the container (--gpus "
          "all).\n",
          driver_files.nvidia_icd ? "" : "NVIDIA's also needs an ICD file: " + write_icd + "\n",
          "To use the CPU without this warning, set --devices=cpu."));
}

}  // namespace

v1::Finding EvaluateDrivers(const DiscoveryResult& discovery) {
  const std::string found =
      discovery.platforms.empty() ? "none" : absl::StrJoin(discovery.platforms, ", ");
  if (discovery.failures.empty()) return MakeFinding(v1::VERDICT_OK, found);
  return MakeFinding(v1::VERDICT_WARNING,
                     absl::StrCat(found, "\n", absl::StrJoin(discovery.failures, "\n")),
                     "Reinstall that driver, or remove its ICD file.");
}

v1::Finding EvaluateDeviceChoice(const DeviceChoice& choice, const DiscoveryResult& discovery,
                                 const GpuDriverFiles& driver_files) {
  if (const absl::Status status = choice.ValidateIds(discovery); !status.ok()) {
    return MakeFinding(v1::VERDICT_FAILED, std::string(status.message()), "Correct --devices.");
  }
  std::vector<std::string> gpus;
  for (const FoundDevice& found : discovery.devices) {
    if (found.info.is_gpu() && choice.Includes(found.info) && found.unusable_reason.empty()) {
      gpus.push_back(found.info.id);
    }
  }

  if (!gpus.empty()) return MakeFinding(v1::VERDICT_OK, "found " + absl::StrJoin(gpus, ", "));
  if (!choice.selects_all_gpus()) {
    return MakeFinding(v1::VERDICT_NOTE, "running on the CPU (set by --devices)");
  }
  const v1::Verdict verdict =
      choice.allows_cpu_fallback() ? v1::VERDICT_WARNING : v1::VERDICT_FAILED;
  const std::string outcome =
      choice.allows_cpu_fallback() ? "running on the CPU" : "--devices=gpu cannot be satisfied";
  if (std::ranges::any_of(discovery.devices, &DeviceInfo::is_gpu, &FoundDevice::info)) {
    return MakeFinding(verdict, outcome + ": no usable GPU", "See each GPU's findings.");
  }
  return DescribeMissingGpu(verdict, outcome, driver_files);
}

v1::Finding EvaluateDeviceBuffers(const DeviceChoice& choice, const DiscoveryResult& discovery) {
  std::vector<std::string> lines;
  v1::Verdict verdict = v1::VERDICT_OK;
  for (const FoundDevice& found : discovery.devices) {
    const DeviceInfo& info = found.info;
    if (!choice.Includes(info) || !found.unusable_reason.empty()) continue;
    if (info.missing_import_extension.empty()) {
      lines.push_back(absl::StrCat("available on ", info.id, " (", FormatGpuUuid(found.uuid), ")"));
    } else {
      verdict = v1::VERDICT_NOTE;
      lines.push_back(
          absl::StrCat("unavailable: ", info.id, " lacks ", info.missing_import_extension));
    }
  }
  if (lines.empty()) return MakeFinding(v1::VERDICT_NOTE, "unavailable: no GPU is in use");
  return MakeFinding(verdict, absl::StrJoin(lines, "\n"));
}

v1::Finding EvaluateError(const absl::Status& error) {
  return MakeFinding(v1::VERDICT_FAILED, std::string(error.message()),
                     "If the device is out of memory, lower --device-memory or stop its other "
                     "users.\nOtherwise check the kernel log (dmesg) and update the driver, "
                     "or exclude the device with --devices.");
}

v1::Finding EvaluateRoundTrip(const absl::StatusOr<double>& seconds) {
  if (!seconds.ok()) return EvaluateError(seconds.status());
  return MakeMeasurement(
      absl::StrFormat("%.0f us to upload, double and download an array", *seconds * 1e6),
      {{"latency_us", *seconds * 1e6}});
}

v1::Finding EvaluateVectorAdd(const absl::StatusOr<DeviceMicrobenchmarks::AddRates>& rates) {
  if (!rates.ok()) return EvaluateError(rates.status());
  const double device = rates->device / 1e9;
  const double host = rates->host / 1e9;
  return MakeMeasurement(absl::StrFormat("%.1f GB/s (one CPU core: %.1f GB/s)", device, host),
                         {{"device_gb_per_s", device}, {"host_gb_per_s", host}});
}

v1::Finding EvaluateTransfers(const absl::StatusOr<DeviceMicrobenchmarks::TransferRates>& rates,
                              const DeviceInfo& device, const std::optional<PcieLink>& link) {
  // Half the bandwidth of PCIe 3.0 x16.
  constexpr double kSlowGbPerSecond = 6;
  if (!rates.ok()) return EvaluateError(rates.status());
  const double up = rates->upload / 1e9;
  const double down = rates->download / 1e9;
  v1::Finding finding = MakeMeasurement(absl::StrFormat("%.1f GB/s up, %.1f GB/s down", up, down),
                                        {{"upload_gb_per_s", up}, {"download_gb_per_s", down}});
  if (link) {
    absl::StrAppendFormat(finding.mutable_detail(), ", over %d of %d PCIe lanes at %g GT/s",
                          link->lanes, link->max_lanes, link->gigatransfers);
  }
  if (!device.is_gpu()) return finding;
  if (link && link->lanes < link->max_lanes) {
    SetWarning(finding,
               "The PCIe link has fewer lanes than the card, which limits throughput. Use a slot "
               "with all lanes, or reseat the card.");
  } else if (std::min(up, down) < kSlowGbPerSecond) {
    SetWarning(finding,
               "The PCIe link limits throughput. If it is also slow on an idle GPU, check "
               "the slot, any riser, and the link's speed in the firmware (lspci -vv shows it).");
  }
  return finding;
}

v1::Finding EvaluateSort(const absl::StatusOr<double>& launches_per_second) {
  if (!launches_per_second.ok()) return EvaluateError(launches_per_second.status());
  return MakeMeasurement(
      absl::StrFormat("%d launches in order, %.0f/s", DeviceMicrobenchmarks::kSortLaunches,
                      *launches_per_second),
      {{"launches_per_s", *launches_per_second}});
}

v1::Finding EvaluateKernel(const absl::StatusOr<double>& speed, bool has_fallback) {
  if (speed.ok()) {
    return MakeMeasurement(
        absl::StrFormat("known-answer test passed, %.2f GB/s of source at %d+%d", *speed / 1e9,
                        kBenchmarkDataShards, kBenchmarkParityShards),
        {{"source_gb_per_s", *speed / 1e9}});
  }
  v1::Finding finding = EvaluateError(speed.status());
  if (has_fallback) {
    SetWarning(finding,
               "A slower kernel is used instead. Update the driver; in a "
               "container, NVIDIA's compiler also needs libnvidia-nvvm.");
  }
  return finding;
}

v1::Finding ReportMissingTensorKernel() {
  return MakeFinding(
      v1::VERDICT_NOTE, "unavailable; using the portable kernel",
      "Stripes with many shards are faster on NVIDIA compute capability 8.0 or later.");
}

}  // namespace parityd
