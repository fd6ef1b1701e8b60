#include "server/diagnostics/doctor.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <fstream>
#include <future>
#include <map>

#include "absl/strings/str_replace.h"
#include "absl/synchronization/notification.h"
#include "client/library/channel_call.h"
#include "common/rpc/doctor_report.h"
#include "parityd/v1/doctor.grpc.pb.h"
#include "server/diagnostics/diagnostic_runner.h"
#include "server/diagnostics/findings.h"
#include "tests/support/opencl.h"
#include "tests/support/test_daemon.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using enum v1::Verdict;

bool IsNeverCancelled() { return false; }

// Selects the first OpenCL device, and replaces `from` with `to` in probes.cl.
DeviceSetOptions PatchProbeSource(const std::string& from, const std::string& to) {
  DeviceSetOptions options = {.devices = "opencl:0"};
  options.opencl.source = [=](std::string_view file) {
    const std::string source(kernel::Source(file));
    return file == "probes.cl" ? absl::StrReplaceAll(source, {{from, to}}) : source;
  };
  return options;
}

std::map<std::string, v1::Finding> GetFindings(const v1::ExamineResponse& report,
                                               const std::string& id) {
  std::map<std::string, v1::Finding> by_probe;
  for (const v1::Subject& subject : report.subjects()) {
    if (subject.id() != id) continue;
    for (const v1::Finding& finding : subject.findings()) by_probe[finding.probe()] = finding;
  }
  return by_probe;
}

TEST(DeviceMicrobenchmarks, DetectWrongResults) {
  const auto open = [](const std::string& from, const std::string& to) {
    return DeviceMicrobenchmarks::Open(GetTestDevice(), PatchProbeSource(from, to).opencl).value();
  };
  const auto wrong = HasSubstr("wrong answer");
  EXPECT_THAT(open("*= 2", "*= 3")->MeasureRoundTrip().status().ToString(), wrong);
  EXPECT_THAT(
      open("sum[i] = a", "if (i != 77777) sum[i] = a")->MeasureVectorAdd().status().ToString(),
      wrong);
  // Simulates launches that run out of order.
  EXPECT_THAT(open("+ first;", "+ 0 * first;")->MeasureLaunchRate().status().ToString(), wrong);
}

TEST(DiagnosticRunner, ReportsCompileErrorWithBuildLog) {
  const auto report =
      DiagnosticRunner(PatchProbeSource("*= 2", "*= nonesuch"), {}).Examine(IsNeverCancelled);
  const auto findings = GetFindings(report, "opencl:0");
  EXPECT_EQ(report.verdict(), VERDICT_FAILED);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_THAT(findings.at("driver").detail(), HasSubstr("nonesuch"));
  EXPECT_THAT(FormatReport(report), AllOf(HasSubstr("remedy:"), HasSubstr("verdict: failed")));
}

TEST(DiagnosticRunner, ReportsIncorrectCodingKernel) {
  DeviceSetOptions options = {.devices = "opencl:0"};
  options.opencl.source = [](std::string_view file) {
    const std::string source(kernel::Source(file));
    return file == "rows.cl" ? absl::StrReplaceAll(source, {{"<< i % 4 * 8", "<< i % 2 * 8"}})
                             : source;
  };
  const auto findings =
      GetFindings(DiagnosticRunner(options, {}).Examine(IsNeverCancelled), "opencl:0");
  EXPECT_EQ(findings.at("odd-even sort").verdict(), VERDICT_OK);
  EXPECT_EQ(findings.at("portable kernel").verdict(), VERDICT_FAILED);
}

TEST(ProbeWatchdog, DetachesHungProbeAndStartsNoSecondThread) {
  absl::Notification release;
  std::atomic<int> run_count = 0;
  std::atomic<bool> third_probe_ran = false;
  const auto succeed = [] { return MakeFinding(VERDICT_OK, ""); };
  const auto hang = [&](ProbeResults& results) {
    ++run_count;
    results.RunProbe("first", absl::Hours(1), succeed);
    results.RunProbe("second", absl::Milliseconds(1), [&] {
      release.WaitForNotification();
      return succeed();
    });
    results.RunProbe("third", absl::Hours(1), [&] {
      third_probe_ran = true;
      return succeed();
    });
  };
  ProbeWatchdog watchdog;
  for (int i = 0; i < 2; ++i) {
    const ProbeWatchdog::Outcome outcome = watchdog.RunProbes("device", hang, IsNeverCancelled);
    EXPECT_FALSE(outcome.finished);
    ASSERT_EQ(outcome.findings.size(), 2);
    EXPECT_EQ(outcome.findings[1].probe(), "second");
    EXPECT_EQ(outcome.findings[1].verdict(), VERDICT_FAILED);
  }
  EXPECT_EQ(run_count, 1);
  const auto no_probes = [](ProbeResults&) {};
  EXPECT_TRUE(watchdog.RunProbes("another", no_probes, IsNeverCancelled).finished);

  release.Notify();
  EXPECT_TRUE(WaitUntil(
      [&] { return watchdog.RunProbes("device", no_probes, IsNeverCancelled).finished; }));
  EXPECT_FALSE(third_probe_ran);
  EXPECT_FALSE(watchdog.HasDetachedThreads());
}

TEST(DoctorService, RejectsConcurrentCallAndDoesNotBlockCoding) {
  absl::Notification entered;
  absl::Notification release;
  DeviceSetOptions options = {.devices = "opencl:0"};
  options.opencl.source = [&](std::string_view) {
    entered.Notify();
    release.WaitForNotification();
    return std::string("no OpenCL");
  };
  const auto service = NewDoctorService(options);
  const TestDaemon daemon({.devices = "cpu"}, {.extra_services = {service.get()}});
  const auto examine_once = [&] {
    grpc::Status status;
    const auto call = [&](const auto& channel, grpc::ClientContext& context) {
      v1::ExamineResponse report;
      status = v1::DoctorService::Stub(channel).Examine(&context, {}, &report);
      return grpc::Status::OK;
    };
    EXPECT_TRUE(CallOnNewChannel({.address = daemon.address()}, absl::Minutes(5), call).ok());
    return status.error_code();
  };

  auto first = std::async(std::launch::async, examine_once);
  entered.WaitForNotification();
  EXPECT_EQ(examine_once(), grpc::UNAVAILABLE);
  const std::vector<uint8_t> data(64, 7);
  std::vector<uint8_t> parity(64);
  EXPECT_EQ(daemon.Connect()->Encode({"leopard16", 1, 1}, std::vector<Bytes>{data},
                                     std::vector<MutableBytes>{parity}),
            absl::OkStatus());
  EXPECT_EQ(parity, data);
  release.Notify();
  EXPECT_EQ(first.get(), grpc::OK);
}

TEST(Findings, DescribeMissingGpu) {
  const auto evaluate = [](const char* devices, const GpuDriverFiles& driver_files) {
    return EvaluateDeviceChoice(DeviceChoice(devices), {}, driver_files);
  };
  const v1::Finding no_icd = evaluate("auto", {.nvidia_node = true, .icd_directory = "/icd"});
  EXPECT_EQ(no_icd.verdict(), VERDICT_WARNING);
  EXPECT_THAT(no_icd.detail(), AllOf(HasSubstr("running on the CPU"), HasSubstr("no ICD file")));
  EXPECT_THAT(no_icd.remedy(), HasSubstr("echo libnvidia-opencl.so.1 > /icd/nvidia.icd"));
  EXPECT_THAT(evaluate("auto", {.nvidia_node = true, .nvidia_icd = true}).remedy(),
              HasSubstr("NVIDIA_DRIVER_CAPABILITIES"));
  EXPECT_THAT(evaluate("auto", {.amd_node = true}).remedy(), HasSubstr("render group"));
  EXPECT_EQ(evaluate("GPU", {}).verdict(), VERDICT_FAILED);
  EXPECT_EQ(evaluate("cpu", {}).verdict(), VERDICT_NOTE);
  EXPECT_THAT(evaluate("cpu,opencl:3", {}).detail(), HasSubstr("opencl:3"));

  const DiscoveryResult one_gpu = {
      .devices = {{.info = {.id = "g", .type = DeviceInfo::Type::kGpu}}}};
  EXPECT_EQ(EvaluateDeviceChoice(DeviceChoice("auto"), one_gpu, {}).verdict(), VERDICT_OK);
}

TEST(Findings, WarnOfSlowLinkAndUnavailableKernel) {
  const DeviceInfo gpu = {.type = DeviceInfo::Type::kGpu};
  const DeviceMicrobenchmarks::TransferRates fast = {50e9, 50e9};
  const DeviceMicrobenchmarks::TransferRates slow = {50e9, 3e9};
  EXPECT_EQ(EvaluateTransfers(fast, gpu, PcieLink{32, 16, 16}).verdict(), VERDICT_OK);
  EXPECT_THAT(EvaluateTransfers(fast, gpu, PcieLink{32, 8, 16}).remedy(), HasSubstr("fewer lanes"));
  EXPECT_EQ(EvaluateTransfers(slow, gpu, std::nullopt).verdict(), VERDICT_WARNING);
  EXPECT_EQ(EvaluateTransfers(slow, {}, std::nullopt).verdict(), VERDICT_OK);
  EXPECT_EQ(EvaluateKernel(absl::InternalError(""), /*has_fallback=*/true).verdict(),
            VERDICT_WARNING);
}

TEST(HostFacts, AreReadFromFileSystem) {
  const TemporaryDirectory root;
  const auto write = [&](const std::string& name, const char* text) {
    const std::filesystem::path path = root.path() + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  };
  EXPECT_FALSE(PcieLink::Read(root.path(), "0000:01:00.0"));
  write("sys/bus/pci/devices/0000:01:00.0/current_link_speed", "2.5 GT/s PCIe\n");
  write("sys/bus/pci/devices/0000:01:00.0/current_link_width", "4\n");
  write("sys/bus/pci/devices/0000:01:00.0/max_link_width", "16\n");
  EXPECT_THAT(PcieLink::Read(root.path(), "0000:01:00.0").value(),
              ::testing::FieldsAre(2.5, 4, 16));

  const std::string icd_directory = GpuDriverFiles::Read(root.path()).icd_directory;
  write("dev/nvidiactl", "");
  write(icd_directory + "/nvidia.icd.off", "libnvidia-opencl.so.1\n");
  EXPECT_THAT(GpuDriverFiles::Read(root.path()),
              ::testing::FieldsAre(true, false, false, icd_directory));
  write(icd_directory + "/any.icd", "libnvidia-opencl.so.1\n");
  EXPECT_TRUE(GpuDriverFiles::Read(root.path()).nvidia_icd);
}

TEST(Report, EscapesControlCharacters) {
  v1::ExamineResponse report;
  v1::Subject& subject = *report.add_subjects();
  subject.set_name("a\nb");
  *subject.add_findings() = MakeFinding(VERDICT_NOTE, "\033[2J");
  SetOverallVerdict(report);
  EXPECT_THAT(FormatReport(report),
              AllOf(HasSubstr("a\\u000ab"), HasSubstr("\\u001b[2J"), HasSubstr("verdict: ok")));
}

}  // namespace
}  // namespace parityd::testing
