// Throughput and health check latency with many concurrent clients, relative to peak throughput.
#include <atomic>
#include <deque>

#include "absl/time/clock.h"
#include "tests/bench/checked_calls.h"
#include "tests/bench/overload.h"
#include "tests/support/health_probe.h"

namespace parityd::testing {
namespace {

constexpr size_t kLargeShardBytes = 512 * kKiB;
constexpr size_t kSmallShardBytes = 4 * kKiB;

struct ThroughputCounters {
  std::atomic<int> started = 0;
  std::atomic<uint64_t> operations = 0;
  std::atomic<uint64_t> bytes = 0;
  std::atomic<double> max_health_seconds = 0;
};

struct Rates {
  double operations = 0;
  double gigabytes = 0;
  double cpu_seconds_per_gigabyte = 0;
  double max_health_seconds = 0;
};

// Starts an operation every `interval` seconds, or when the previous one ends if that is later.
[[noreturn]] void RunClient(const std::string& address, const KnownStripe& stripe,
                            const std::shared_ptr<grpc::Channel>& channel, double interval,
                            ThroughputCounters& counters) {
  using enum CheckedCaller::Kind;
  const auto client =
      Client::Connect({.address = address, .connections = 1, .connect_timeout = absl::Minutes(1)});
  if (!client.ok()) Fail(client.status().ToString());
  Shard outputs(stripe.code.parity_shards * kLargeShardBytes);
  CheckedCaller caller(**client, channel, stripe, outputs);
  std::mt19937_64 random(std::random_device{}());
  ++counters.started;
  for (double next_start = ReadClock();; next_start += interval) {
    absl::SleepFor(absl::Seconds(next_start - ReadClock()));
    constexpr std::array kLargeKinds = {kProgressive, kTileStream, kReconstruct, kReconstruct,
                                        kEncode,      kEncode,     kEncode,      kEncode};
    const bool large = random() % 2 == 0;
    const auto kind = large ? kLargeKinds[random() % kLargeKinds.size()] : kEncode;
    const size_t width = large ? kLargeShardBytes : kSmallShardBytes;
    absl::Status status = caller.Call(kind, width);
    // A stock client must retry a rejected stream itself.
    while (kind == kTileStream && absl::IsUnavailable(status)) {
      absl::SleepFor(absl::Milliseconds(500));
      status = caller.Call(kind, width);
    }
    RequireOk(status);
    ++counters.operations;
    counters.bytes += stripe.code.data_shards * width;
  }
}

// Uses a new connection for each probe, as Kubernetes does.
[[noreturn]] void RunHealthProbes(const std::string& address, ThroughputCounters& counters) {
  for (;; absl::SleepFor(absl::Milliseconds(100))) {
    const double start = ReadClock();
    const absl::StatusOr<bool> serving = ProbeHealth(OpenStockChannel(address));
    if (!serving.value_or(false)) Fail("health probe failed: " + serving.status().ToString());
    counters.max_health_seconds =
        std::max<double>(counters.max_health_seconds, ReadClock() - start);
  }
}

Rates MeasureRates(MonitoredDaemon& daemon, const KnownStripe& stripe, int clients, double interval,
                   const OverloadOptions& options) {
  ThroughputCounters& counters = MakeProcessShared<ThroughputCounters>();
  const std::string& address = daemon.tcp_address();
  std::deque<ChildProcess> children;
  children.emplace_back([&] { RunHealthProbes(address, counters); });
  for (int process = 0; process < options.processes; ++process) {
    children.emplace_back([&] {
      const auto channel = OpenStockChannel(address);
      RunOnThreads((clients + process) / options.processes,
                   [&](size_t) { RunClient(address, stripe, channel, interval, counters); });
    });
  }
  const auto run_for = [&](double seconds) {
    absl::SleepFor(absl::Seconds(seconds));
    daemon.ReadUsage();
    if (std::ranges::any_of(children, &ChildProcess::HasExited)) Fail("a client process exited");
  };
  // Warm-up: initially small operations finish first, and memory pages are not yet faulted in.
  while (counters.started < clients || counters.operations < 2 * static_cast<uint64_t>(clients))
    run_for(0.05);
  run_for(options.seconds / 4);

  const auto read_totals = [&] {
    return std::array{ReadClock(), static_cast<double>(counters.operations),
                      1e-9 * static_cast<double>(counters.bytes), daemon.ReadUsage().cpu_seconds};
  };
  std::array deltas = read_totals();
  const uint64_t before = counters.operations;
  do run_for(options.seconds);
  while (counters.operations == before);
  std::ranges::transform(read_totals(), deltas, deltas.begin(), std::minus());
  const auto [seconds, operations, gigabytes, cpu_seconds] = deltas;
  const Rates rates{operations / seconds, gigabytes / seconds, cpu_seconds / gigabytes,
                    counters.max_health_seconds};
  absl::PrintF("%5d clients %7.0f operations/s %6.2f GB/s %6.2f daemon CPU-s/GB\n", clients,
               rates.operations, rates.gigabytes, rates.cpu_seconds_per_gigabyte);
  return rates;
}

}  // namespace

void MeasureThroughput(MonitoredDaemon& daemon, const OverloadOptions& options) {
  const KnownStripe stripe({"leopard16", 10, 4}, 3 * kMiB);
  Rates peak;
  for (const int clients_per_process : {2, 4}) {
    const Rates rates =
        MeasureRates(daemon, stripe, clients_per_process * options.processes, 0, options);
    if (rates.gigabytes > peak.gigabytes) peak = rates;
  }
  const double demand = options.demand_factor * peak.operations;
  const Rates overloaded =
      MeasureRates(daemon, stripe, options.clients, options.clients / demand, options);
  absl::PrintF("throughput    %.0f%% of peak at a demand of %.0f operations/s\n",
               100 * overloaded.gigabytes / peak.gigabytes, demand);
  absl::PrintF("health check  %.0f ms maximum\n", 1e3 * overloaded.max_health_seconds);
}

}  // namespace parityd::testing
