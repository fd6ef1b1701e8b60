// Overloads a parityd process. Fails on a wrong reply or if the daemon exceeds its memory limit.
#include "tests/bench/overload.h"

#include <CLI/CLI.hpp>
#include <csignal>

#include "common/host_resources.h"

namespace {

// Restricts this process, and children forked later, to the first or second half of `cores`.
void PinToHalfOfCores(cpu_set_t cores, bool first) {
  const int half = CPU_COUNT(&cores) / 2;
  for (int core = 0, seen = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && (seen++ < half) != first) CPU_CLR(core, &cores);
  }
  if (sched_setaffinity(0, sizeof(cores), &cores) != 0)
    parityd::testing::Fail("--apart needs at least 2 cores");
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace parityd;
  using namespace parityd::testing;
  CLI::App app("Starts parityd, overloads it and verifies every reply.");
  OverloadOptions options{.processes = std::max(GetUsableCpuCount() / 2, 2)};
  MonitoredDaemon::Command command;
  command.DeclareFlags(app);
  bool latency = false;
  app.option_defaults()->always_capture_default();
  app.add_flag("--latency", latency,
               "Measure small-job latency under bulk load instead of throughput");
  app.add_option("--seconds", options.seconds, "Duration of each measurement")
      ->check(CLI::PositiveNumber);
  app.add_option("--clients", options.clients, "Concurrent clients")->check(CLI::PositiveNumber);
  app.add_option("--processes", options.processes, "Client processes")->check(CLI::PositiveNumber);
  app.add_option("--times", options.demand_factor, "Demand as a multiple of peak throughput")
      ->check(CLI::PositiveNumber);
  app.add_option("--shrink", options.shrink, "Divides the bulk shard sizes of --latency")
      ->check(CLI::IsMember({1, 2, 4, 8, 16, 32, 64, 128, 256}));
  bool apart = false;
  app.add_flag("--apart", apart, "Run the daemon and the clients on separate halves of the cores");
  CLI11_PARSE(app, argc, argv);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);

  cpu_set_t cores;
  sched_getaffinity(0, sizeof(cores), &cores);
  if (apart) PinToHalfOfCores(cores, /*first=*/true);
  MonitoredDaemon daemon(command);
  if (apart) PinToHalfOfCores(cores, /*first=*/false);
  const double limit_mib = static_cast<double>(daemon.GetStats().budget_bytes) / kMiB + 300;
  const double idle_mib = daemon.ReadUsage().peak_mib;
  (latency ? MeasureLatencyUnderBulk : MeasureThroughput)(daemon, options);
  const double peak_mib = daemon.ReadUsage().peak_mib;
  absl::PrintF("peak memory   %.0f MiB (idle %.0f, limit %.0f)\n", peak_mib, idle_mib, limit_mib);
  daemon.Stop(SIGTERM);
  if (peak_mib > limit_mib) Fail("peak memory exceeds --memory plus 300 MiB");
} catch (const std::exception& error) {
  parityd::testing::Fail(error.what());
}
