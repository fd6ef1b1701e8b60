#include "client/cli/commands/top/activity.h"

#include <cmath>

namespace parityd::cli {
namespace {

using StatsReply = v1::GetStatsResponse;

template <typename Message, typename Counter>
double GetIncrease(const Message& before, const Message& after, Counter counter) {
  return std::fdim((after.*counter)(), (before.*counter)());
}

// Uptime alone is not enough: another daemon behind the same name may have been up for longer.
bool IsSameRun(const StatsReply& before, const StatsReply& after) {
  if (after.uptime_seconds() <= before.uptime_seconds() ||
      after.cpu_seconds() < before.cpu_seconds() ||
      after.jobs_succeeded() < before.jobs_succeeded()) {
    return false;
  }
  return after.devices_size() == before.devices_size() &&
         after.call_latencies_size() == before.call_latencies_size();
}

double GetLatencyPercentile(const StatsReply& before, const StatsReply& after, int percent) {
  const auto calls_up_to = [&](int bucket) {
    return GetIncrease(before.call_latencies(bucket), after.call_latencies(bucket),
                       &v1::LatencyBucket::calls);
  };
  const int buckets = after.call_latencies_size();
  const double calls = buckets > 0 ? calls_up_to(buckets - 1) : 0;
  if (calls == 0) return NAN;
  int bucket = 0;
  while (calls_up_to(bucket) * 100 < calls * percent) ++bucket;
  return after.call_latencies(bucket).at_most_seconds();
}

Activity::Device ComputeDeviceActivity(const v1::DeviceStats& before, const v1::DeviceStats& after,
                                       double seconds) {
  const double batches = GetIncrease(before, after, &v1::DeviceStats::batches);
  const double input_bytes = GetIncrease(before, after, &v1::DeviceStats::input_bytes);
  const auto per_batch = [&](double amount) { return batches > 0 ? amount / batches : NAN; };
  return {.busy_share = GetIncrease(before, after, &v1::DeviceStats::busy_seconds) / seconds,
          .input_bytes = input_bytes / seconds,
          .output_bytes = GetIncrease(before, after, &v1::DeviceStats::output_bytes) / seconds,
          .batches = batches / seconds,
          .tiles_per_batch = per_batch(GetIncrease(before, after, &v1::DeviceStats::tiles)),
          .bytes_per_batch = per_batch(input_bytes)};
}

}  // namespace

std::optional<Activity> Activity::Compute(const StatsReply& before, const StatsReply& after) {
  if (!IsSameRun(before, after)) return std::nullopt;
  const double elapsed = GetIncrease(before, after, &StatsReply::uptime_seconds);
  const auto rate = [&](auto counter) { return GetIncrease(before, after, counter) / elapsed; };
  Activity activity = {.seconds = elapsed,
                       .cores = rate(&StatsReply::cpu_seconds),
                       .succeeded = rate(&StatsReply::jobs_succeeded),
                       .failed = rate(&StatsReply::jobs_failed),
                       .dropped = rate(&StatsReply::jobs_dropped),
                       .refused = rate(&StatsReply::jobs_refused),
                       .latency_p50 = GetLatencyPercentile(before, after, 50),
                       .latency_p90 = GetLatencyPercentile(before, after, 90),
                       .latency_p99 = GetLatencyPercentile(before, after, 99)};
  for (int i = 0; i < after.devices_size(); ++i) {
    const Device& device = activity.devices.emplace_back(
        ComputeDeviceActivity(before.devices(i), after.devices(i), elapsed));
    activity.input_bytes += device.input_bytes;
    activity.output_bytes += device.output_bytes;
  }
  return activity;
}

}  // namespace parityd::cli
