// `parityctl bench`: keeps jobs in flight for a fixed time, and reports throughput and latency.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <deque>
#include <latch>
#include <thread>

#include "absl/time/clock.h"
#include "client/cli/command.h"
#include "client/cli/commands/bench/load_generator.h"
#include "client/cli/commands/priority_flag.h"
#include "client/cli/output.h"
#include "common/rpc/address.h"
#include "common/rpc/grpc_workarounds.h"
#include "common/status_macros.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::cli {
namespace {

struct BenchFlags {
  Code GetCode() const { return {code, data, parity}; }
  Workload::Location GetLocation() const {
    if (transport.word() == "device") return Workload::Location::kDeviceBuffer;
    return transport.word() == "shm" ? Workload::Location::kSharedBuffer
                                     : Workload::Location::kHeap;
  }

  // These two are in the order of LoadGenerator's enumerations.
  Choice op = {{"encode", "reconstruct", "verify", "update", "empty", "locate", "progressive"}};
  Choice corruption = {{"bit", "shard", "max"}};
  std::string code = "leopard16";
  uint32_t data = 10;
  uint32_t parity = 4;
  ByteSize shard_size{size_t{1} << 20};
  Choice transport = {{"grpc", "shm", "heap", "device"}};
  double seconds = 5;
  uint32_t batch = 1;
  Choice erasures = {{"per-batch", "per-stripe"}};
  uint32_t shards_per_add = 1;
  uint32_t depth = 0;
  bool blocking = false;
  PriorityFlag priority;
  bool check_shared = false;
  bool caller_crcs = false;
};

// Keeps one job in flight until `end_time`.
struct JobLoop {
  void StartNextJob() {
    generator.PrepareJob();
    generator.StartJob([this, start_time = absl::Now()](const absl::Status& result) {
      const absl::Time now = absl::Now();
      latencies_us.push_back(absl::ToDoubleMicroseconds(now - start_time));
      status = result.ok() ? generator.CheckOutputs(/*compare_all=*/false) : result;
      is_running = status.ok() && now < end_time;
      if (is_blocking) return;
      is_running ? StartNextJob() : finished->count_down();
    });
  }

  LoadGenerator generator;
  bool is_blocking = false;
  bool is_running = false;
  absl::Time end_time;
  std::latch* finished = nullptr;
  std::vector<double> latencies_us;
  absl::Status status;
};

// Cumulative counters; the report uses their increase over the run.
struct BenchCounters {
  static absl::StatusOr<BenchCounters> Read(Client& client) {
    ASSIGN_OR_RETURN(const v1::GetStatsResponse stats, client.GetStats());
    BenchCounters counters{static_cast<double>(std::clock()) / CLOCKS_PER_SEC, stats.cpu_seconds()};
    for (const v1::DeviceStats& device : stats.devices()) {
      counters.batch_count += device.batches();
      counters.tile_count += device.tiles();
      counters.upload_seconds += device.upload_seconds();
      counters.kernel_seconds += device.kernel_seconds();
      counters.download_seconds += device.download_seconds();
    }
    return counters;
  }

  double client_cpu_seconds = 0;
  double server_cpu_seconds = 0;
  double batch_count = 0;
  double tile_count = 0;
  double upload_seconds = 0;
  double kernel_seconds = 0;
  double download_seconds = 0;
};

absl::Status CheckFlagRange(const char* name, uint64_t value, uint64_t min, uint64_t max) {
  if (value >= min && value <= max) return absl::OkStatus();
  return InvalidArgument("%s is %d; expected %d to %d", name, value, min, max);
}

absl::StatusOr<LoadGenerator::Options> ParseLoadOptions(const BenchFlags& flags) {
  using enum LoadGenerator::Operation;
  const auto operation = static_cast<LoadGenerator::Operation>(flags.op.chosen);
  if (std::isnan(flags.seconds) || flags.seconds <= 0 || flags.seconds > 3600) {
    return InvalidArgument("--seconds is %g; expected above 0 and at most 3600", flags.seconds);
  }
  RETURN_IF_ERROR(CheckFlagRange("--shard-size", flags.shard_size.bytes, 1, uint64_t{1} << 36));
  RETURN_IF_ERROR(CheckFlagRange("--depth", flags.depth, 0, 4096));
  RETURN_IF_ERROR(CheckFlagRange("--batch", flags.batch, 1, 65536));
  RETURN_IF_ERROR(CheckFlagRange("--shards-per-add", flags.shards_per_add, 1, 65536));
  // Verify and update have only a strided batch form, which has no per-shard CRCs.
  const bool uses_crcs = flags.check_shared || flags.caller_crcs;
  if (flags.batch > 1 && operation != kEncode && operation != kReconstruct &&
      (uses_crcs || (operation != kVerify && operation != kUpdate))) {
    return InvalidArgument("--batch is %d; expected 1 for --op=%s%s", flags.batch, flags.op.word(),
                           uses_crcs ? " with --check-shared or --caller-crcs" : "");
  }
  if (operation == kLocate && flags.parity < 3) {
    return InvalidArgument("--parity is %d; expected at least 3 for --op=locate", flags.parity);
  }
  if ((operation == kLocate && flags.caller_crcs) || (operation == kEmpty && flags.blocking)) {
    return InvalidArgument("--op=%s does not support %s", flags.op.word(),
                           operation == kLocate ? "--caller-crcs" : "--blocking");
  }
  if (operation == kLocate && flags.GetLocation() == Workload::Location::kDeviceBuffer) {
    return InvalidArgument("--op=locate does not support --transport=device");
  }
  return LoadGenerator::Options{
      .operation = operation,
      .batch_size = flags.batch,
      .has_pattern_per_stripe = operation == kReconstruct && flags.erasures.word() == "per-stripe",
      .corruption = static_cast<LoadGenerator::Corruption>(flags.corruption.chosen),
      .shards_per_add = flags.shards_per_add,
      .is_blocking = flags.blocking || operation == kProgressive,
      .call = {.priority = flags.priority.value(),
               .check_shared = flags.check_shared,
               .caller_verifies_outputs = flags.caller_crcs}};
}

struct LoadSize {
  size_t depth;
  size_t stripes_per_loop;
};

absl::StatusOr<LoadSize> ChooseLoadSize(const BenchFlags& flags) {
  constexpr double kBytesToExceedCaches = 512 << 20;
  constexpr double kMaxStripeCount = 65536;
  const double target_bytes_in_flight =
      (flags.GetLocation() == Workload::Location::kHeap ? 128 : 384) << 20;
  const double job_bytes =
      static_cast<double>(Workload::GetBytesPerStripe(flags.GetCode(), flags.shard_size.bytes)) *
      flags.batch;
  const double depth = flags.depth > 0
                           ? flags.depth
                           : std::floor(std::clamp(target_bytes_in_flight / job_bytes, 4.0, 64.0));
  const auto memory_bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (job_bytes * depth > memory_bytes / 2) {
    return InvalidArgument(
        "%.0f jobs need %.3g bytes, expected at most half of the host's %.3g; lower --depth, "
        "--batch "
        "or --shard-size",
        depth, job_bytes * depth, memory_bytes);
  }
  const double extra_job_count =
      std::min(kBytesToExceedCaches / job_bytes, kMaxStripeCount / flags.batch) / depth;
  return LoadSize{static_cast<size_t>(depth),
                  flags.batch * (1 + static_cast<size_t>(extra_job_count))};
}

absl::Status RunJobLoops(std::deque<JobLoop>& loops, absl::Duration duration) {
  std::latch finished(std::ssize(loops));
  std::vector<std::jthread> threads;
  const absl::Time end_time = absl::Now() + duration;
  for (JobLoop& loop : loops) {
    loop.end_time = end_time;
    loop.finished = &finished;
    loop.latencies_us.clear();
    if (!loop.is_blocking) {
      loop.StartNextJob();
      continue;
    }
    threads.emplace_back([&] {
      for (loop.is_running = true; loop.is_running;) loop.StartNextJob();
      finished.count_down();
    });
  }
  finished.wait();
  for (const JobLoop& loop : loops) RETURN_IF_ERROR(loop.status);
  return absl::OkStatus();
}

absl::StatusOr<Json> MeasureLoad(Client& client, const LoadGenerator::Options& options,
                                 const BenchFlags& flags) {
  ASSIGN_OR_RETURN(const LoadSize size, ChooseLoadSize(flags));
  ASSIGN_OR_RETURN(const auto workload,
                   Workload::Create(client, flags.GetCode(), flags.shard_size.bytes,
                                    size.depth * size.stripes_per_loop, flags.GetLocation()));
  if (flags.caller_crcs) workload->ComputeCrcs();
  std::deque<JobLoop> loops;
  for (size_t i = 0; i < size.depth; ++i) {
    loops.push_back({{client, *workload, options, i * size.stripes_per_loop, size.stripes_per_loop},
                     options.is_blocking});
  }

  RETURN_IF_ERROR(RunJobLoops(loops, absl::Seconds(flags.seconds / 10)));
  ASSIGN_OR_RETURN(const BenchCounters before, BenchCounters::Read(client));
  const absl::Time start_time = absl::Now();
  RETURN_IF_ERROR(RunJobLoops(loops, absl::Seconds(flags.seconds)));
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start_time);
  ASSIGN_OR_RETURN(const BenchCounters after, BenchCounters::Read(client));
  const auto get_increase = [&](double BenchCounters::* counter) {
    return after.*counter - before.*counter;
  };

  std::vector<double> latencies_us;
  for (const JobLoop& loop : loops) {
    RETURN_IF_ERROR(loop.generator.CheckOutputs(/*compare_all=*/true));
    latencies_us.append_range(loop.latencies_us);
  }
  std::ranges::sort(latencies_us);
  const auto job_count = static_cast<double>(latencies_us.size());
  Json report = {{"op", flags.op.word()},
                 {"depth", size.depth},
                 {"seconds", seconds},
                 {"calls_per_s", job_count / seconds}};
  for (const size_t percent : {50, 90, 99}) {
    report[absl::StrFormat("latency_p%d_us", percent)] =
        latencies_us[(latencies_us.size() - 1) * percent / 100];
  }
  if (options.operation == LoadGenerator::Operation::kEmpty) return report;

  const double stripe_count = job_count * flags.batch;
  const double gb = stripe_count * flags.data * static_cast<double>(flags.shard_size.bytes) / 1e9;
  report.update(Json{{"device", loops[0].generator.device()},
                     {"code", flags.code},
                     {"data_shards", flags.data},
                     {"parity_shards", flags.parity},
                     {"shard_bytes", flags.shard_size.bytes},
                     {"transport", flags.transport.word()},
                     {"source_gb_per_s", gb / seconds},
                     {"stripes_per_s", stripe_count / seconds},
                     {"client_cpu_s_per_gb", get_increase(&BenchCounters::client_cpu_seconds) / gb},
                     {"server_cpu_s_per_gb", get_increase(&BenchCounters::server_cpu_seconds) / gb},
                     {"tiles_per_batch", get_increase(&BenchCounters::tile_count) /
                                             get_increase(&BenchCounters::batch_count)}});
  if (after.kernel_seconds > before.kernel_seconds) {
    report["upload_share"] = get_increase(&BenchCounters::upload_seconds) / seconds;
    report["kernel_share"] = get_increase(&BenchCounters::kernel_seconds) / seconds;
    report["download_share"] = get_increase(&BenchCounters::download_seconds) / seconds;
  }
  return report;
}

void PrintBenchReport(const Json& report) {
  Table table;
  for (const auto& [name, value] : report.items()) {
    if (value.is_number_float()) {
      const auto number = value.get<double>();
      table.push_back({name, absl::StrFormat("%.*f", number < 100 ? 3 : 0, number)});
    } else {
      table.push_back({name, value.is_string() ? value.get<std::string>() : value.dump()});
    }
  }
  PrintTable(table);
}

absl::StatusOr<ExitCode> RunBench(const BenchFlags& flags, const Context& context) {
  TuneProcessForGrpc();
  ASSIGN_OR_RETURN(const LoadGenerator::Options options, ParseLoadOptions(flags));
  ClientOptions client_options = context.client;
  if (flags.transport.word() == "grpc") client_options.shared_pool_bytes = 0;
  ASSIGN_OR_RETURN(const auto client, Client::Connect(client_options));
  if (flags.transport.word() == "heap" && !GetUnixSocketPath(client->address())) {
    return InvalidArgument("--server is %s; --transport=heap requires unix:PATH",
                           client->address());
  }
  RETURN_IF_ERROR(client->CheckCode(flags.GetCode()));
  ASSIGN_OR_RETURN(const Json report, MeasureLoad(*client, options, flags));
  context.json ? PrintJson(report) : PrintBenchReport(report);
  return ExitCode::kSuccess;
}

}  // namespace

Command BenchCommand() {
  const auto flags = std::make_shared<BenchFlags>();
  return {
      .name = "bench",
      .summary = "Measure the daemon's throughput and latency, and check its results",
      .examples = {"parityctl bench --op=reconstruct --data=1000 --parity=100 --shard-size=64KiB",
                   "parityctl --server=unix:/run/parityd/socket bench --transport=shm --json"},
      .flags =
          {{"--op", "Operation; empty measures the RPC alone", &flags->op},
           {"--code", "Code name", Trimmed{&flags->code}},
           {"--data", "Data shard count", &flags->data},
           {"--parity", "Parity shard count", &flags->parity},
           {"--shard-size", "Size of each shard", &flags->shard_size},
           {"--transport",
            "Messages, shared buffers, heap buffers copied through shared memory, or GPU memory",
            &flags->transport},
           {"--seconds", "Duration of the measurement", &flags->seconds},
           {"--batch", "Stripes in each job", &flags->batch},
           {"--erasures", "How often --op=reconstruct draws an erasure pattern", &flags->erasures},
           {"--corruption", "For --op=locate: one bit, one shard, or the maximum shard count",
            &flags->corruption},
           {"--shards-per-add", "For --op=progressive: shards in each call",
            &flags->shards_per_add},
           {"--depth", "Jobs in flight (default: 4 to 64, by job size)", &flags->depth},
           {"--blocking", "Use blocking calls, with a thread for each job in flight",
            &flags->blocking},
           flags->priority.flag(),
           {"--check-shared", "Verify shared memory in the client instead of the daemon",
            &flags->check_shared},
           {"--caller-crcs",
            "Supply input CRCs and store output CRCs, which skips the host's passes",
            &flags->caller_crcs}},
      .check_usage = [flags](const Context&) { return ParseLoadOptions(*flags).status(); },
      .run = [flags](const Context& context) { return RunBench(*flags, context); }};
}

}  // namespace parityd::cli
