#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <thread>

#include "absl/strings/str_join.h"
#include "common/rpc/grpc_workarounds.h"
#include "common/status_macros.h"
#include "server/config/settings.h"
#include "server/config/validation.h"
#include "server/diagnostics/doctor.h"
#include "server/transport/http_server.h"

namespace parityd {
namespace {

void LogDevices(const DeviceSet& device_set) {
  for (const std::string& platform : device_set.platforms)
    spdlog::info("OpenCL platform: {}", platform);
  for (const auto& device : device_set.devices) {
    const DeviceInfo& info = device->info();
    spdlog::info("{} {}: {}, with kernels {}", info.standby ? "standby device" : "using", info.id,
                 info.name, absl::StrJoin(info.kernels, ", "));
  }
  for (const auto& [info, reason] : device_set.skipped) {
    spdlog::info("skipping {}: {}: {}", info.id, info.name, reason);
  }
  for (const std::string& warning : device_set.warnings) spdlog::warn("{}", warning);
  spdlog::log(device_set.has_gpu() ? spdlog::level::info : spdlog::level::warn, "{}",
              device_set.summary);
}

// Each connection and each shared region needs a file descriptor.
void RaiseFileDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Since Linux 6.12, a thread with a short time slice is scheduled sooner after waking, with the
// same CPU share. On a busy host a small call would otherwise wait milliseconds at each thread
// handoff. Threads created later inherit the setting.
void RequestShortTimeSlices() {
  struct {  // sched_setattr(2), for which glibc has no header.
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime_ns, deadline_ns, period_ns;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) != 0 ||
      attributes.policy != SCHED_OTHER) {
    return;
  }
  attributes.runtime_ns = 100'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// Call before any thread starts, so that only this thread receives the signals.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Exits immediately on a stop signal: kernel compilation takes seconds, a driver may hang, and
// there are no calls to drain yet.
absl::StatusOr<DeviceSet> OpenDevicesInterruptibly(const DeviceSetOptions& options,
                                                   const sigset_t& signals) {
  auto future =
      std::async(std::launch::async, [&] { return DeviceSet::Open(FindOpenClDevices(), options); });
  while (future.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (const timespec no_wait{}; sigtimedwait(&signals, nullptr, &no_wait) < 0) continue;
    spdlog::info("stopped while opening the devices");
    _exit(EXIT_SUCCESS);
  }
  return future.get();
}

absl::StatusOr<std::unique_ptr<Daemon>> StartDaemon(const Settings& settings,
                                                    const sigset_t& signals) {
  std::vector<std::unique_ptr<Endpoint>> endpoints;
  for (const std::string& address : settings.GetListenAddresses()) {
    ASSIGN_OR_RETURN(endpoints.emplace_back(),
                     Endpoint::BindAddress(address, settings.allows_remote_clients()));
  }
  ASSIGN_OR_RETURN(DeviceSet device_set,
                   OpenDevicesInterruptibly(settings.GetDeviceSetOptions(), signals));
  LogDevices(device_set);
  // Never destroyed: a call blocked on a hung device outlives the daemon.
  static grpc::Service* const doctor = NewDoctorService(settings.device_set).release();
  Daemon::Options options = settings.daemon;
  options.extra_services.push_back(doctor);
  return Daemon::Start(std::move(endpoints), std::move(device_set), options);
}

// Waits for a stop signal or until the daemon needs a restart. Returns the exit code.
int WaitForStop(const sigset_t& signals, const Daemon& daemon) {
  const timespec interval = absl::ToTimespec(absl::Milliseconds(250));
  while (sigtimedwait(&signals, nullptr, &interval) < 0) {
    if (const Health health = daemon.GetHealth(); health.must_restart) {
      spdlog::error("exiting for a restart: {}", health.summary);
      return EXIT_FAILURE;
    }
  }
  return EXIT_SUCCESS;
}

// A hung driver can block any destructor, including its own exit handlers.
void StartShutdownTimer(absl::Duration timeout) {
  std::thread([timeout, logger = spdlog::default_logger()] {
    absl::SleepFor(timeout);
    logger->error("shutdown timed out after {}; a device may have hung",
                  absl::FormatDuration(timeout));
    _exit(EXIT_FAILURE);
  }).detach();
}

// Returns the exit code, or the start-up error.
absl::StatusOr<int> Serve(const Settings& settings) {
  const sigset_t stop_signals = BlockStopSignals();
  std::signal(SIGPIPE, SIG_IGN);
  // Certificate renewal hooks send SIGHUP, and systemd does not restart a service that it kills.
  std::signal(SIGHUP, SIG_IGN);
  umask(077);  // Keeps a socket private until its mode is set.
  RaiseFileDescriptorLimit();
  RequestShortTimeSlices();
  TuneProcessForGrpc();

  // Started first, so that /livez responds while kernels compile.
  std::unique_ptr<MetricsHttpServer> metrics_server;
  if (!settings.metrics_listen.empty()) {
    ASSIGN_OR_RETURN(metrics_server, MetricsHttpServer::Start(settings.metrics_listen));
    spdlog::info("metrics at http://{}/metrics", metrics_server->address());
  }
  ASSIGN_OR_RETURN(auto daemon, StartDaemon(settings, stop_signals));
  if (metrics_server) metrics_server->Watch(daemon.get());
  spdlog::info("parityd {} listening on {}", PARITYD_VERSION,
               absl::StrJoin(daemon->addresses(), ", "));

  const int exit_code = WaitForStop(stop_signals, *daemon);
  StartShutdownTimer(settings.daemon.drain_delay + settings.daemon.drain_timeout +
                     absl::Seconds(3));
  if (metrics_server) metrics_server->Watch(nullptr);
  spdlog::info("draining");
  daemon.reset();
  spdlog::info("stopped");
  return exit_code;
}

int RunDaemon(const Settings& settings) {
  StartLogging(settings.log);
  if (settings.check) {
    return RunStartupCheck(settings.device_set, [&](bool can_open_devices) {
      return CheckSettings(settings, can_open_devices);
    });
  }
  const absl::StatusOr<int> exit_code = Serve(settings);
  if (exit_code.ok()) return *exit_code;
  // Start-up errors are plain text by default, like flag errors.
  if (settings.log.format == LogOptions::Format::kAuto) SwitchToTextLogs();
  spdlog::error("{}", std::string(exit_code.status().message()));
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace parityd

int main(int argc, char** argv) try {
  const auto settings = parityd::ReadSettings(argc, argv);
  if (const int* exit_code = std::get_if<int>(&settings)) return *exit_code;
  return parityd::RunDaemon(std::get<parityd::Settings>(settings));
} catch (const std::exception& error) {
  std::fprintf(stderr, "parityd: %s\n", error.what());
  return EXIT_FAILURE;
}
