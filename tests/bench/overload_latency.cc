// Latency of a small reconstruction while another client saturates the devices.
#include <atomic>

#include "absl/time/clock.h"
#include "tests/bench/checked_calls.h"
#include "tests/bench/overload.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

struct BulkLoad {
  CodeSpec code;
  size_t shard_bytes = 0;
  size_t callers = 0;
};

struct Scenario {
  std::string address;
  bool shared = false;
  Priority bulk_priority = Priority::kBackground;
};

struct LatencyMeasurement {
  std::atomic<uint64_t> bulk_stripes = 0;
  double bulk_stripes_per_second = 0;
  double median = 0;
  double p99 = 0;
  size_t samples = 0;
};

// Runs body(caller) on each of `count` threads, which share one client.
template <typename Body>
void RunCallers(const Scenario& scenario, const KnownStripe& stripe, size_t count,
                const Body& body) {
  const auto client = Client::Connect({.address = scenario.address}).value();
  const size_t output_bytes = stripe.code.parity_shards * stripe.shard_bytes;
  const auto buffer =
      scenario.shared ? CopyToShared(*client, stripe, count * output_bytes).value() : nullptr;
  Shard heap(scenario.shared ? 0 : count * output_bytes);
  const MutableBytes memory = buffer ? buffer->bytes() : heap;
  RunOnThreads(count, [&](size_t i) {
    CheckedCaller caller(*client, nullptr, stripe,
                         memory.last(count * output_bytes).subspan(i * output_bytes, output_bytes),
                         buffer ? memory : Bytes());
    body(caller);
  });
}

void TimeSmallJobs(CheckedCaller& caller, size_t width, double seconds,
                   LatencyMeasurement& measurement) {
  const auto read = [&] { RequireOk(caller.Call(CheckedCaller::Kind::kReconstruct, width)); };
  read();
  std::vector<double> latencies;
  const uint64_t stripes_before = measurement.bulk_stripes;
  const double first_start = ReadClock();
  do {
    absl::SleepFor(absl::Milliseconds(1));
    const double start = ReadClock();
    read();
    latencies.push_back(ReadClock() - start);
  } while (ReadClock() < first_start + seconds);
  measurement.bulk_stripes_per_second =
      static_cast<double>(measurement.bulk_stripes - stripes_before) / (ReadClock() - first_start);
  std::ranges::sort(latencies);
  measurement.median = latencies[latencies.size() / 2];
  measurement.p99 = latencies[latencies.size() * 99 / 100];
  measurement.samples = latencies.size();
}

const LatencyMeasurement& MeasureLatency(const Scenario& scenario, const KnownStripe& stripe,
                                         size_t callers, double seconds) {
  const KnownStripe small({"leopard16", 10, 4}, 4 * kKiB);
  LatencyMeasurement& measurement = MakeProcessShared<LatencyMeasurement>();
  ChildProcess bulk([&] {
    RunCallers(scenario, stripe, callers, [&](CheckedCaller& caller) {
      for (;; ++measurement.bulk_stripes) {
        RequireOk(caller.Call(CheckedCaller::Kind::kEncode, stripe.shard_bytes,
                              {.priority = scenario.bulk_priority}));
      }
    });
  });
  if (!WaitUntil([&] { return measurement.bulk_stripes > 0 || bulk.HasExited(); })) {
    Fail("timed out waiting for the first bulk stripe");
  }
  ChildProcess reader([&] {
    RunCallers(scenario, small, 1, [&](CheckedCaller& caller) {
      TimeSmallJobs(caller, small.shard_bytes, seconds, measurement);
    });
  });
  if (reader.Stop(/*signal=*/0) != 0 || bulk.HasExited()) Fail("a client process failed");
  return measurement;
}

}  // namespace

void MeasureLatencyUnderBulk(MonitoredDaemon& daemon, const OverloadOptions& options) {
  const BulkLoad loads[] = {{{"leopard16", 10, 4}, kMiB, 16},
                            {{"leopard16", 32768, 4096}, 16 * kKiB, 4},
                            {{"par2", 4096, 512}, 128 * kKiB, 4}};
  absl::PrintF("Latency of a 10+4 x 4 KiB reconstruction:\n");
  absl::PrintF("%-32s %-9s %-11s %9s %7s %9s %8s\n", "bulk load", "transport", "priority",
               "bulk GB/s", "samples", "median ms", "p99 ms");
  for (const BulkLoad& load : loads) {
    const KnownStripe stripe(load.code, load.shard_bytes / options.shrink);
    const std::string name = absl::StrFormat("%s %d+%d x %d", load.code.name, load.code.k,
                                             load.code.m, stripe.shard_bytes);
    for (const bool shared : {true, false}) {
      for (const Priority priority : {Priority::kBackground, Priority::kForeground}) {
        const Scenario scenario{shared ? daemon.unix_address() : daemon.tcp_address(), shared,
                                priority};
        const LatencyMeasurement& measurement =
            MeasureLatency(scenario, stripe, load.callers, options.seconds);
        absl::PrintF("%-32s %-9s %-11s %9.2f %7d %9.2f %8.2f\n", name, shared ? "shm" : "grpc",
                     priority == Priority::kBackground ? "background" : "foreground",
                     1e-9 * measurement.bulk_stripes_per_second * load.code.k * stripe.shard_bytes,
                     measurement.samples, 1e3 * measurement.median, 1e3 * measurement.p99);
      }
    }
  }
}

}  // namespace parityd::testing
