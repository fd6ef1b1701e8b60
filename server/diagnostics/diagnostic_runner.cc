#include "server/diagnostics/diagnostic_runner.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/rpc/doctor_report.h"
#include "common/status_macros.h"
#include "engine/devices/cpu/cpu_device.h"
#include "engine/devices/opencl/microbenchmarks.h"
#include "server/diagnostics/encode_benchmark.h"
#include "server/diagnostics/findings.h"

namespace parityd {
namespace {

// Returns false if the device cannot be opened.
bool ProbeBasics(ProbeResults& results, const FoundDevice& found, const OpenClOptions& options,
                 absl::Duration timeout) {
  std::unique_ptr<DeviceMicrobenchmarks> probes;
  results.RunProbe("driver", timeout, [&] {
    if (!found.unusable_reason.empty()) {
      return MakeFinding(v1::VERDICT_FAILED, found.unusable_reason,
                         "Update the driver, or exclude the device with --devices.");
    }
    auto opened = DeviceMicrobenchmarks::Open(found, options);
    if (!opened.ok()) return EvaluateError(opened.status());
    probes = *std::move(opened);
    return MakeFinding(
        v1::VERDICT_OK,
        absl::StrCat(found.info.platform, " ", found.info.driver_version, " compiles kernels"));
  });
  if (probes == nullptr) return false;
  results.RunProbe("round trip", timeout,
                   [&] { return EvaluateRoundTrip(probes->MeasureRoundTrip()); });
  results.RunProbe("vector add", timeout,
                   [&] { return EvaluateVectorAdd(probes->MeasureVectorAdd()); });
  results.RunProbe("transfers", timeout, [&] {
    const auto rates = probes->MeasureTransfers();
    return EvaluateTransfers(rates, found.info, PcieLink::Read("/", found.pci_address));
  });
  results.RunProbe("odd-even sort", timeout,
                   [&] { return EvaluateSort(probes->MeasureLaunchRate()); });
  return true;
}

// Opening a device runs its kernels' known-answer tests.
void ProbeCodingKernels(ProbeResults& results, const FoundDevice& found, OpenClOptions options,
                        DiagnosticRunner::ProbeTimeouts timeouts) {
  options.memory_bytes = kBenchmarkDeviceBytes;
  options.profile = true;
  absl::StatusOr<std::unique_ptr<OpenClDevice>> device;
  const auto measure = [&](Technique technique) -> absl::StatusOr<double> {
    RETURN_IF_ERROR(device.status());
    return MeasureEncodeRate(**device, technique);
  };
  const std::vector<std::string> multiplies = ListMultiplyKernels(found);
  if (multiplies.size() == 1 && found.info.is_gpu()) {
    results.RunProbe("tensor kernel", timeouts.run, ReportMissingTensorKernel);
  }
  for (const std::string& multiply : multiplies) {
    results.RunProbe(multiply + " kernel", timeouts.build, [&] {
      device = absl::UnknownError("the device is not open");  // One context at a time.
      options.multiply = multiply;
      device = OpenClDevice::Open(found, options);
      return EvaluateKernel(measure(Technique::kMultiply), multiply != multiplies.back());
    });
  }
  if (!device.ok()) return;
  results.RunProbe("fft kernel", timeouts.run, [&] {
    return EvaluateKernel(measure(Technique::kTransform), /*has_fallback=*/false);
  });
}

void ProbeCpu(ProbeResults& results, std::string& name, absl::Duration timeout) {
  absl::StatusOr<std::unique_ptr<Device>> cpu;
  const auto evaluate = [&](Technique technique) {
    const absl::StatusOr<double> speed =
        cpu.ok() ? MeasureEncodeRate(**cpu, technique) : cpu.status();
    v1::Finding finding = EvaluateKernel(speed, /*has_fallback=*/false);
    if (speed.ok()) {
      absl::StrAppend(finding.mutable_detail(), ", on one core with ", (*cpu)->info().kernels[0]);
    } else {
      finding.set_remedy("Test the host's memory and processor.");
    }
    return finding;
  };
  results.RunProbe("multiply kernel", timeout, [&] {
    cpu = OpenCpuDevice({});
    if (cpu.ok()) name = (*cpu)->info().name;
    return evaluate(Technique::kMultiply);
  });
  results.RunProbe("fft kernel", timeout, [&] { return evaluate(Technique::kTransform); });
}

void AddSubject(v1::ExamineResponse& report, const std::string& id, const std::string& name,
                const std::vector<v1::Finding>& findings, bool is_selected = true) {
  v1::Subject& subject = *report.add_subjects();
  subject.set_id(id);
  subject.set_name(name);
  for (const v1::Finding& finding : findings) {
    v1::Finding& added = *subject.add_findings() = finding;
    if (!is_selected) added.set_verdict(std::min(added.verdict(), v1::VERDICT_WARNING));
  }
}

v1::Finding MakeSkippedFinding(const std::string& id) {
  v1::Finding finding = MakeFinding(v1::VERDICT_NOTE, "not examined: excluded by --devices",
                                    "To examine it: parityd --check --devices=" + id);
  finding.set_probe("driver");
  return finding;
}

}  // namespace

v1::ExamineResponse DiagnosticRunner::Examine(
    const ProbeWatchdog::CancellationPredicate& is_cancelled) {
  v1::ExamineResponse report;
  const DeviceChoice choice(options_.devices);
  const DiagnosticRunner::ProbeTimeouts timeouts = timeouts_;

  const auto discovery = std::make_shared<DiscoveryResult>();
  const auto probe_host = [=](ProbeResults& results) {
    results.RunProbe("OpenCL drivers", timeouts.run,
                     [&] { return EvaluateDrivers(*discovery = FindOpenClDevices()); });
    results.RunProbe(kGpuProbe, timeouts.run, [&] {
      return EvaluateDeviceChoice(choice, *discovery, GpuDriverFiles::Read("/"));
    });
    results.RunProbe("device buffers", timeouts.run,
                     [&] { return EvaluateDeviceBuffers(choice, *discovery); });
  };
  const ProbeWatchdog::Outcome host = watchdog_.RunProbes("host", probe_host, is_cancelled);
  AddSubject(report, "host", "", host.findings);

  const std::vector<FoundDevice> devices =
      host.finished ? discovery->devices : std::vector<FoundDevice>();
  // An excluded device may belong to another program. If --devices=auto finds no GPU, the other
  // devices are probed to show whether OpenCL works.
  const bool examine_all =
      choice.allows_cpu_fallback() &&
      std::ranges::none_of(devices, [&](const auto& found) { return choice.Includes(found.info); });
  for (const FoundDevice& found : devices) {
    const DeviceInfo& info = found.info;
    const auto probe_device = [=, options = options_.opencl](ProbeResults& results) {
      if (ProbeBasics(results, found, options, timeouts.run)) {
        ProbeCodingKernels(results, found, options, timeouts);
      }
    };
    const bool is_selected = choice.Includes(info);
    AddSubject(report, info.id, info.name,
               is_selected || examine_all
                   ? watchdog_.RunProbes(info.id, probe_device, is_cancelled).findings
                   : std::vector{MakeSkippedFinding(info.id)},
               is_selected);
  }

  // The CPU is always probed, because it is the fallback for a failed device.
  const auto name = std::make_shared<std::string>();
  const ProbeWatchdog::Outcome cpu = watchdog_.RunProbes(
      "cpu", [=](ProbeResults& results) { ProbeCpu(results, *name, timeouts.run); }, is_cancelled);
  AddSubject(report, "cpu", cpu.finished ? *name : "", cpu.findings);

  SetOverallVerdict(report);
  return report;
}

}  // namespace parityd
