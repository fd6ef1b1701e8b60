#include "server/diagnostics/doctor.h"

#include <cstdlib>
#include <iostream>
#include <mutex>

#include "common/rpc/doctor_report.h"
#include "parityd/v1/doctor.grpc.pb.h"
#include "server/calls/error_metadata.h"
#include "server/diagnostics/diagnostic_runner.h"

namespace parityd {
namespace {

// gRPC runs this on a thread of its synchronous pool, which serves no coding calls.
class DoctorService final : public v1::DoctorService::Service {
 public:
  explicit DoctorService(const DeviceSetOptions& options) : runner_(options, {}) {}

  grpc::Status Examine(grpc::ServerContext* context, const v1::ExamineRequest*,
                       v1::ExamineResponse* reply) override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) {
      AddErrorMetadata(*context, absl::UnavailableError(""));
      return {grpc::StatusCode::UNAVAILABLE, "another examination is in progress"};
    }
    *reply = runner_.Examine([&] { return context->IsCancelled(); });
    return context->IsCancelled() ? grpc::Status::CANCELLED : grpc::Status::OK;
  }

 private:
  std::mutex mutex_;
  DiagnosticRunner runner_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewDoctorService(const DeviceSetOptions& options) {
  return std::make_unique<DoctorService>(options);
}

int RunStartupCheck(const DeviceSetOptions& options, SettingsChecker check_settings) {
  DiagnosticRunner runner(options, {});
  v1::ExamineResponse report = runner.Examine([] { return false; });
  const bool can_open_devices =
      report.verdict() != v1::VERDICT_FAILED && !runner.HasDetachedThreads();
  v1::Subject& settings = *report.add_subjects();
  settings.set_id("settings");
  for (const auto& [name, status] : check_settings(can_open_devices)) {
    v1::Finding& finding = *settings.add_findings();
    finding = status.ok() ? MakeFinding(v1::VERDICT_OK, "valid")
                          : MakeFinding(v1::VERDICT_FAILED, std::string(status.message()),
                                        "Correct the setting; parityd does not start with it.");
    finding.set_probe(name);
  }
  SetOverallVerdict(report);
  std::cout << FormatReport(report) << std::flush;
  const int exit_code = report.verdict() == v1::VERDICT_FAILED ? 1 : 0;
  // A driver's exit handlers would wait for its hung thread.
  if (runner.HasDetachedThreads()) std::_Exit(exit_code);
  return exit_code;
}

}  // namespace parityd
