// devices, stats and codes: each prints one InfoService response.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/cli/commands/replies.h"
#include "client/cli/output.h"
#include "common/status_macros.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::cli {
namespace {

// Takes a list of Device or of DeviceStats.
void PrintLastFaults(const auto& devices) {
  for (const auto& device : devices) {
    if (device.last_fault().empty()) continue;
    PrintLine(absl::StrCat("Last fault of ", device.id(), ": ", device.last_fault()));
  }
}

void PrintText(const v1::ListDevicesResponse& list) {
  Table table = {{"ID", "TYPE", "NAME", "VENDOR", "DRIVER", "UNITS", "MEMORY", "STATE"}};
  for (const v1::Device& device : list.devices()) {
    Cell state =
        device.in_use() ? MakeStateCell(device.state()) : "skipped: " + device.skip_reason();
    if (!device.kernels().empty()) {
      absl::StrAppend(&state.text, " (", absl::StrJoin(device.kernels(), ", "), ")");
    }
    table.push_back({device.id(), device.type(), device.name(), device.vendor(),
                     device.driver_version(), absl::StrCat(device.compute_units()),
                     FormatBytes(device.memory_bytes()), state});
  }
  PrintTable(table);
  PrintLastFaults(list.devices());
  PrintLine("");
  PrintLine(absl::StrCat("OpenCL platforms: ", list.platforms().empty()
                                                   ? "none"
                                                   : absl::StrJoin(list.platforms(), ", ")));
}

void PrintFaults(const v1::GetStatsResponse& stats) {
  Table table = {{"ID", "STATE", "FAILED CHECKS", "ERRORS", "HANGS", "FALLBACK TILES",
                  "DISPUTED TILES", "RECOVERIES"}};
  for (const v1::DeviceStats& device : stats.devices()) {
    table.push_back({device.id(), MakeStateCell(device.state()),
                     absl::StrCat(device.failed_checks()), absl::StrCat(device.errors()),
                     absl::StrCat(device.hangs()), absl::StrCat(device.fallback_tiles()),
                     absl::StrCat(device.disputed_tiles()), absl::StrCat(device.recoveries())});
  }
  PrintTable(table);
  PrintLastFaults(stats.devices());
}

void PrintText(const v1::GetStatsResponse& stats) {
  PrintTable({
      {"Uptime", absl::StrFormat("%.0f s", stats.uptime_seconds())},
      {"CPU time", absl::StrFormat("%.2f s", stats.cpu_seconds())},
      {"Jobs",
       absl::StrFormat("%d succeeded, %d failed, %d dropped, %d refused", stats.jobs_succeeded(),
                       stats.jobs_failed(), stats.jobs_dropped(), stats.jobs_refused())},
      {"Queued", FormatBytes(stats.queued_bytes())},
      {"Memory", absl::StrCat(FormatBytes(stats.memory_reserved_bytes()), " of ",
                              FormatBytes(stats.memory_budget_bytes()))},
      {"Plan cache",
       absl::StrFormat("%s, %d hits, %d misses", FormatBytes(stats.plan_cache_bytes()),
                       stats.plan_cache_hits(), stats.plan_cache_misses())},
      {"Shared regions", absl::StrCat(stats.shared_regions())},
  });
  Table table = {
      {"ID", "NAME", "BATCHES", "TILES", "IN", "OUT", "BUSY", "UPLOAD", "KERNEL", "DOWNLOAD"}};
  const auto seconds = [](double value) {
    return value == 0 ? "-" : absl::StrFormat("%.2f s", value);
  };
  for (const v1::DeviceStats& device : stats.devices()) {
    table.push_back({device.id(), device.name(), absl::StrCat(device.batches()),
                     absl::StrCat(device.tiles()), FormatBytes(device.input_bytes()),
                     FormatBytes(device.output_bytes()), seconds(device.busy_seconds()),
                     seconds(device.upload_seconds()), seconds(device.kernel_seconds()),
                     seconds(device.download_seconds())});
  }
  PrintLine("");
  PrintTable(table);
  PrintLine("");
  PrintFaults(stats);
}

void PrintText(const v1::ListCodesResponse& list) {
  Table table = {{"CODE", "BITS", "MULTIPLE", "MDS", "MATCHES", "LIMITS"}};
  for (const v1::CodeInfo& code : list.codes()) {
    table.push_back({code.name(), absl::StrCat(code.symbol_bits()),
                     FormatBytes(code.shard_bytes_multiple()), code.mds() ? "yes" : "no",
                     code.matches(), code.limits()});
  }
  PrintTable(table);
}

template <typename Reply>
absl::StatusOr<ExitCode> PrintReply(const Context& context, const Reply& reply) {
  if (context.json) {
    RETURN_IF_ERROR(PrintMessageAsJson(reply));
  } else {
    PrintText(reply);
  }
  return ExitCode::kSuccess;
}

absl::StatusOr<ExitCode> RunDevices(const Context& context) {
  ASSIGN_OR_RETURN(const auto client, context.Connect());
  ASSIGN_OR_RETURN(const auto devices, client->ListDevices(kInfoCallOptions));
  return PrintReply(context, devices);
}

absl::StatusOr<ExitCode> RunStats(const Context& context) {
  ASSIGN_OR_RETURN(const auto client, context.Connect());
  ASSIGN_OR_RETURN(const auto stats, client->GetStats(kInfoCallOptions));
  return PrintReply(context, stats);
}

absl::StatusOr<ExitCode> RunCodes(const Context& context) {
  ASSIGN_OR_RETURN(const auto client, context.Connect());
  return PrintReply(context, client->codes());
}

}  // namespace

Command DevicesCommand() {
  return {.name = "devices",
          .summary = "List the daemon's devices, including unused ones",
          .examples = {"parityctl devices"},
          .check_usage = CheckSingleServer,
          .run = RunDevices};
}

Command StatsCommand() {
  return {.name = "stats",
          .summary = "Show the daemon's counters",
          .examples = {"parityctl stats --json"},
          .check_usage = CheckSingleServer,
          .run = RunStats};
}

Command CodesCommand() {
  return {.name = "codes",
          .summary = "List the codes, their limits and compatible libraries",
          .examples = {"parityctl codes"},
          .run = RunCodes};
}

}  // namespace parityd::cli
