// parityctl doctor: runs the daemon's diagnostics.
#include <iostream>

#include "absl/strings/str_cat.h"
#include "client/cli/command.h"
#include "client/cli/commands/replies.h"
#include "client/library/channel_call.h"
#include "common/rpc/doctor_report.h"
#include "common/status_macros.h"
#include "parityd/v1/doctor.grpc.pb.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::cli {
namespace {

absl::StatusOr<v1::ExamineResponse> CallExamine(const ClientOptions& options) {
  // Each probe has its own timeout in the daemon, and a host may have many devices.
  constexpr absl::Duration kTimeout = absl::Minutes(30);
  v1::ExamineResponse report;
  RETURN_IF_ERROR(
      CallOnNewChannel(options, kTimeout, [&](const auto& channel, grpc::ClientContext& context) {
        return v1::DoctorService::Stub(channel).Examine(&context, {}, &report);
      }));
  return report;
}

v1::Finding EvaluateHealth(const v1::GetHealthResponse& health) {
  const std::string detail = absl::StrCat(MakeHealthCell(health).text, ": ", health.summary());
  if (health.serving() && !health.degraded()) return MakeFinding(v1::VERDICT_OK, detail);
  return MakeFinding(health.serving() ? v1::VERDICT_WARNING : v1::VERDICT_FAILED, detail,
                     "`parityctl devices` shows each device's last fault. A device returns to "
                     "service when it passes its self-test; if it does not, restart parityd.");
}

// The daemon's own state, which may differ from what the probes find now.
v1::Subject DescribeDaemon(const v1::GetHealthResponse& health,
                           const v1::ListDevicesResponse& list) {
  v1::Subject daemon;
  daemon.set_id("daemon");
  daemon.set_name("parityd " + health.version());
  (*daemon.add_findings() = EvaluateHealth(health)).set_probe("health");
  for (const v1::Device& device : list.devices()) {
    if (device.last_fault().empty()) continue;
    (*daemon.add_findings() = MakeFinding(v1::VERDICT_NOTE, "last fault: " + device.last_fault()))
        .set_probe(device.id());
  }
  return daemon;
}

// Whether the examination found a GPU that --devices selects.
bool HasUsableGpu(const v1::ExamineResponse& report) {
  for (const v1::Subject& subject : report.subjects()) {
    for (const v1::Finding& finding : subject.findings()) {
      if (finding.probe() == kGpuProbe) return finding.verdict() == v1::VERDICT_OK;
    }
  }
  return false;
}

absl::StatusOr<ExitCode> RunDoctor(const Context& context) {
  ASSIGN_OR_RETURN(const auto client, context.Connect());
  if (IsSmartTerminal(STDERR_FILENO))
    PrintNote("running diagnostics; compiling kernels may take a minute");
  ASSIGN_OR_RETURN(v1::ExamineResponse report, CallExamine(context.client));
  ASSIGN_OR_RETURN(const auto health, client->GetHealth(kInfoCallOptions));
  ASSIGN_OR_RETURN(const auto devices, client->ListDevices(kInfoCallOptions));
  v1::Subject& daemon = *report.add_subjects() = DescribeDaemon(health, devices);
  if (v1::Finding& finding = *daemon.mutable_findings(0);
      finding.verdict() == v1::VERDICT_OK && !health.on_gpu() && HasUsableGpu(report)) {
    finding.set_verdict(v1::VERDICT_WARNING);
    finding.set_remedy("No GPU was usable at start-up. If one passed above, restart parityd.");
  }
  SetOverallVerdict(report);
  if (context.json) {
    RETURN_IF_ERROR(PrintMessageAsJson(report));
  } else {
    std::cout << FormatReport(report);
  }
  return report.verdict() == v1::VERDICT_FAILED ? ExitCode::kNeedsAttention : ExitCode::kSuccess;
}

}  // namespace

Command DoctorCommand() {
  return {.name = "doctor",
          .summary = "Run diagnostics on the daemon's host and devices",
          .examples = {"parityctl doctor", "parityctl --server=gpu1:7316 doctor --json"},
          .check_usage = CheckSingleServer,
          .run = RunDoctor};
}

}  // namespace parityd::cli
