#include "client/cli/commands/top/frame.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands/replies.h"

namespace parityd::cli {
namespace {

std::string FormatRate(double bytes_per_second) {
  return FormatBytes(static_cast<uint64_t>(bytes_per_second)) + "/s";
}

std::string FormatBound(double seconds) {
  if (std::isinf(seconds)) return "above the last bucket";
  return absl::StrFormat("<= %g ms", seconds * 1e3);
}

std::string FormatLatencies(const Activity& activity) {
  if (std::isnan(activity.latency_p50)) return "no calls";
  return absl::StrFormat("p50 %s, p90 %s, p99 %s", FormatBound(activity.latency_p50),
                         FormatBound(activity.latency_p90), FormatBound(activity.latency_p99));
}

std::string FormatMeanBatch(const Activity::Device& device) {
  if (device.batches == 0) return "-";
  return absl::StrFormat("%.1f tiles, %s", device.tiles_per_batch,
                         FormatBytes(static_cast<uint64_t>(device.bytes_per_batch)));
}

uint64_t CountFaults(const v1::DeviceStats& device) {
  return device.failed_checks() + device.errors() + device.hangs();
}

}  // namespace

void Frame::Print() const {
  PrintHealth(health);
  PrintTable({
      {"Throughput", absl::StrCat(FormatRate(activity.input_bytes), " in, ",
                                  FormatRate(activity.output_bytes), " out")},
      {"Jobs/s",
       absl::StrFormat("%.1f succeeded, %.1f failed, %.1f dropped, %.1f refused",
                       activity.succeeded, activity.failed, activity.dropped, activity.refused)},
      {"Latency", FormatLatencies(activity)},
      {"Queued", FormatBytes(stats.queued_bytes())},
      {"Memory", absl::StrCat(FormatBytes(stats.memory_reserved_bytes()), " of ",
                              FormatBytes(stats.memory_budget_bytes()))},
      {"CPU", absl::StrFormat("%.1f cores", activity.cores)},
  });
  Table table = {{"ID", "STATE", "BUSY", "IN", "BATCHES/S", "MEAN BATCH", "FAULTS", "NAME"}};
  for (int i = 0; const Activity::Device& rates : activity.devices) {
    const v1::DeviceStats& device = stats.devices(i++);
    table.push_back({device.id(), MakeStateCell(device.state()),
                     absl::StrFormat("%.0f%%", 100 * rates.busy_share),
                     FormatRate(rates.input_bytes), absl::StrFormat("%.0f", rates.batches),
                     FormatMeanBatch(rates), absl::StrCat(CountFaults(device)), device.name()});
  }
  PrintLine("");
  PrintTable(table);
}

Json Frame::ToJson() const {
  Json devices = Json::array();
  for (int i = 0; const Activity::Device& rates : activity.devices) {
    const v1::DeviceStats& device = stats.devices(i++);
    devices.push_back({{"id", device.id()},
                       {"name", device.name()},
                       {"state", device.state()},
                       {"busy_share", rates.busy_share},
                       {"input_bytes_per_s", rates.input_bytes},
                       {"output_bytes_per_s", rates.output_bytes},
                       {"batches_per_s", rates.batches},
                       {"tiles_per_batch", rates.tiles_per_batch},
                       {"bytes_per_batch", rates.bytes_per_batch},
                       {"faults", CountFaults(device)}});
  }
  return {{"seconds", activity.seconds},
          {"serving", health.serving()},
          {"degraded", health.degraded()},
          {"input_bytes_per_s", activity.input_bytes},
          {"output_bytes_per_s", activity.output_bytes},
          {"jobs_succeeded_per_s", activity.succeeded},
          {"jobs_failed_per_s", activity.failed},
          {"jobs_dropped_per_s", activity.dropped},
          {"jobs_refused_per_s", activity.refused},
          {"latency_p50_s", activity.latency_p50},
          {"latency_p90_s", activity.latency_p90},
          {"latency_p99_s", activity.latency_p99},
          {"queued_bytes", stats.queued_bytes()},
          {"memory_reserved_bytes", stats.memory_reserved_bytes()},
          {"memory_budget_bytes", stats.memory_budget_bytes()},
          {"cpu_cores", activity.cores},
          {"devices", devices}};
}

}  // namespace parityd::cli
