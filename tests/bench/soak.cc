// Runs parityd under mixed calls, cancellations and kills, and checks for leaks.
//
// The daemon is restarted repeatedly during the first third of the run. One daemon then serves the
// rest while clients are still killed, and its memory and descriptor counts must not grow.
#include "tests/bench/soak.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <limits>

#include "absl/time/clock.h"
#include "tests/bench/processes.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

struct SoakOptions {
  double seconds = 1800;
  size_t processes = 4;
  size_t threads = 4;
  double rate = 0;
  double slack_mib = 48;
};

class Soak {
 public:
  Soak(MonitoredDaemon::Command command, const SoakOptions& options)
      : options_(options), daemon_(std::move(command)), clients_(options.processes) {}

  bool Run() {
    const MonitoredDaemon::Stats idle = daemon_.GetStats();
    const double idle_descriptors = daemon_.ReadUsage().descriptors;
    for (size_t i = 0; i < clients_.size(); ++i) StartClient(i);
    absl::PrintF("%7s %9s %8s %8s %6s %6s | %10s %5s | %10s %5s | %9s\n", "seconds", "correct",
                 "aborted", "lost", "kills", "starts", "daemon MiB", "fds", "client MiB", "fds",
                 "plans MiB");
    RunWithFaults();
    clients_.clear();

    bool passed = CheckNoGrowth("daemon", daemon_samples_);
    passed &= CheckNoGrowth("client", client_samples_);
    const double limit_mib = static_cast<double>(idle.budget_bytes) / kMiB + 300;
    const double peak_mib = daemon_.ReadUsage().peak_mib;
    passed &= ReportCheck(peak_mib <= limit_mib, "daemon peak memory: %.0f MiB (limit %.0f)",
                          peak_mib, limit_mib);
    passed &= CheckReturnsToIdle(idle, idle_descriptors);
    passed &= ReportCheck(counters_.correct_in_shared_memory > 0 &&
                              counters_.correct > counters_.correct_in_shared_memory,
                          "correct replies: %d (%d in shared memory)", counters_.correct.load(),
                          counters_.correct_in_shared_memory.load());
    daemon_.Stop(SIGTERM);
    return passed;
  }

 private:
  using Samples = std::vector<ChildProcess::Usage>;

  template <typename... Args>
  static bool ReportCheck(bool passed, const absl::FormatSpec<Args...>& format,
                          const Args&... args) {
    absl::PrintF("%-6s %s\n", passed ? "ok" : "FAILED", absl::StrFormat(format, args...));
    return passed;
  }

  void StartClient(size_t i) {
    const SoakClient client{i % 2 == 0 ? daemon_.unix_address() : daemon_.tcp_address(),
                            options_.threads, options_.rate / static_cast<double>(clients_.size())};
    clients_[i].emplace([&] { RunSoakClient(client, stripes_, counters_); });
  }

  void RestartDaemon() {
    constexpr double kSecondsToReconnect = 3;
    counters_.stable_since = std::numeric_limits<double>::infinity();
    daemon_.Stop(++restarts_ % 2 == 0 ? SIGTERM : SIGKILL);
    daemon_.Start();
    counters_.stable_since = ReadClock() + kSecondsToReconnect;
  }

  void RunWithFaults() {
    constexpr int kSteps = 360;
    const double step = options_.seconds / kSteps;
    const double start = ReadClock();
    double next_restart = options_.seconds / 20;
    double next_kill = 0;
    for (int i = 1; i <= kSteps; ++i) {
      absl::SleepFor(absl::Seconds(std::max(start + i * step - ReadClock(), step / 2)));
      const double now = i * step;
      if (std::ranges::any_of(clients_, [](auto& client) { return client->HasExited(); })) {
        Fail("a client process exited");
      }
      RecordSample(/*keep=*/i > kSteps / 3, /*print=*/i % (kSteps / 20) == 0, ReadClock() - start);
      if (now >= next_kill) {
        // Client 0 is never killed, so that a leak in the library is detected.
        StartClient(1 + random_() % (clients_.size() - 1));
        ++kills_;
        next_kill = now + AddJitter(std::min(options_.seconds / 10, 5.0));
      }
      if (i < kSteps / 3 && now >= next_restart) {
        RestartDaemon();
        next_restart = now + AddJitter(std::min(options_.seconds / 8, 15.0));
      }
    }
  }

  double AddJitter(double mean) { return mean * std::uniform_real_distribution(0.5, 1.5)(random_); }

  void RecordSample(bool keep, bool print, double seconds) {
    ChildProcess::Usage daemon = daemon_.ReadUsage();
    // Random erasure patterns fill the plan cache for minutes, up to its own limit.
    const double plans_mib =
        keep || print ? static_cast<double>(daemon_.GetStats().plan_cache_bytes) / kMiB : 0;
    daemon.private_mib -= plans_mib;
    const ChildProcess::Usage client = clients_[0]->ReadUsage();
    if (keep) {
      daemon_samples_.push_back(daemon);
      client_samples_.push_back(client);
    }
    if (!print) return;
    absl::PrintF("%7.0f %9d %8d %8d %6d %6d | %10.0f %5.0f | %10.0f %5.0f | %9.0f\n", seconds,
                 counters_.correct.load(), counters_.aborted.load(),
                 counters_.lost_to_restarts.load(), kills_, restarts_ + 1, daemon.private_mib,
                 daemon.descriptors, client.private_mib, client.descriptors, plans_mib);
  }

  // Compares the last quarter of the samples with the second; the first is warm-up.
  bool CheckNoGrowth(const char* process_name, const Samples& samples) const {
    const auto median = [&](size_t quarter, double ChildProcess::Usage::* field) {
      const size_t count = samples.size() / 4;
      std::vector<double> values(count);
      for (size_t i = 0; i < count; ++i) values[i] = samples[quarter * count + i].*field;
      return GetMedian(values);
    };
    const double mib[] = {median(1, &ChildProcess::Usage::private_mib),
                          median(3, &ChildProcess::Usage::private_mib)};
    const double descriptors[] = {median(1, &ChildProcess::Usage::descriptors),
                                  median(3, &ChildProcess::Usage::descriptors)};
    // Clients open their connections on demand.
    const double descriptor_slack = 8.0 * static_cast<double>(options_.processes);
    return ReportCheck(mib[1] <= mib[0] + options_.slack_mib &&
                           descriptors[1] <= descriptors[0] + descriptor_slack,
                       "%s: %.0f -> %.0f MiB, %.0f -> %.0f descriptors", process_name, mib[0],
                       mib[1], descriptors[0], descriptors[1]);
  }

  bool CheckReturnsToIdle(const MonitoredDaemon::Stats& idle, double idle_descriptors) {
    constexpr double kDescriptorsOpenedOnFirstUse = 4;
    double descriptors = 0;
    MonitoredDaemon::Stats stats;
    const bool is_idle = WaitUntil([&] {
      descriptors = daemon_.ReadUsage().descriptors;
      stats = daemon_.GetStats();
      return stats.regions == 0 && stats.reserved_bytes <= idle.reserved_bytes &&
             descriptors <= idle_descriptors + kDescriptorsOpenedOnFirstUse;
    });
    return ReportCheck(is_idle,
                       "without clients: %d regions, %d reserved bytes (initially %d), %.0f "
                       "descriptors (initially %.0f)",
                       stats.regions, stats.reserved_bytes, idle.reserved_bytes, descriptors,
                       idle_descriptors);
  }

  const SoakOptions options_;
  const std::vector<KnownStripe> stripes_ = {{{"leopard16", 10, 4}, kMiB},
                                             {{"leopard16", 200, 56}, 8 * kKiB},
                                             {{"rs-simd16", 30, 60}, 16 * kKiB},
                                             {{"isal-cauchy8", 6, 3}, 256 * kKiB},
                                             {{"jerasure-rs-van16", 12, 4}, 64 * kKiB},
                                             {{"par2", 100, 10}, 32 * kKiB}};
  SoakCounters& counters_ = MakeProcessShared<SoakCounters>();
  MonitoredDaemon daemon_;
  std::vector<std::optional<ChildProcess>> clients_;
  std::mt19937_64 random_{std::random_device()()};
  int kills_ = 0;
  int restarts_ = 0;
  Samples daemon_samples_;
  Samples client_samples_;
};

}  // namespace
}  // namespace parityd::testing

int main(int argc, char** argv) try {
  using namespace parityd::testing;
  CLI::App app("Starts parityd, runs a soak test and verifies every reply.");
  SoakOptions options;
  MonitoredDaemon::Command command;
  command.DeclareFlags(app);
  app.option_defaults()->always_capture_default();
  app.add_option("--seconds", options.seconds)->check(CLI::PositiveNumber);
  app.add_option("--processes", options.processes, "Client processes")->check(CLI::Range(2, 256));
  app.add_option("--threads", options.threads, "Threads in each client process")
      ->check(CLI::Range(2, 256));
  app.add_option("--rate", options.rate, "Total operations per second; 0 is unlimited")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--slack", options.slack_mib, "Allowed memory growth in MiB");
  CLI11_PARSE(app, argc, argv);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return Soak(command, options).Run() ? 0 : 1;
} catch (const std::exception& error) {
  parityd::testing::Fail(error.what());
}
