#include "server/metrics/exposition.h"

#include <prometheus/text_serializer.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>

namespace parityd {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

const absl::Time kProcessStart = absl::Now();

// The samples of one scrape, grouped by name. The daemon keeps its own counters, so there is no
// registry.
class MetricsBuilder {
 public:
  void AddCounter(const char* name, const char* help, double value, Labels labels = {}) {
    AddSample(name, help, prometheus::MetricType::Counter, std::move(labels)).counter.value = value;
  }
  void AddGauge(const char* name, const char* help, double value, Labels labels = {}) {
    AddSample(name, help, prometheus::MetricType::Gauge, std::move(labels)).gauge.value = value;
  }
  void AddHistogram(const char* name, const char* help, const LatencyHistogram& latencies,
                    Labels labels) {
    auto& histogram =
        AddSample(name, help, prometheus::MetricType::Histogram, std::move(labels)).histogram;
    histogram.sample_count = latencies.cumulative_counts.back();
    histogram.sample_sum = latencies.sum_seconds;
    for (size_t i = 0; i < latencies.cumulative_counts.size(); ++i) {
      histogram.bucket.push_back(
          {latencies.cumulative_counts[i], LatencyHistogram::kBoundsSeconds[i]});
    }
  }

  std::string Serialize() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& AddSample(const char* name, const char* help,
                                      prometheus::MetricType type, Labels labels) {
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {name, help, type});
    return family->metric.emplace_back(prometheus::ClientMetric{.label = std::move(labels)});
  }

  std::vector<prometheus::MetricFamily> families_;
};

void AddProcess(MetricsBuilder& builder) {
  double pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident_pages;
  builder.AddGauge("parityd_build_info", "Always 1.", 1, {{"version", PARITYD_VERSION}});
  builder.AddGauge("process_start_time_seconds", "When the process started, since the Unix epoch.",
                   absl::ToUnixSeconds(kProcessStart));
  builder.AddCounter("process_cpu_seconds_total", "User and system CPU time.",
                     static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  builder.AddGauge("process_resident_memory_bytes", "Resident memory.",
                   resident_pages * getpagesize());
}

void AddCalls(MetricsBuilder& builder, const CallMetrics::ByMethod& calls) {
  for (const auto& [method, by_code] : calls) {
    LatencyHistogram latencies;
    for (const auto& [family, totals] : by_code) {
      const std::string code = family.empty() ? "none" : family;
      for (const auto& [status, count] : totals.calls) {
        builder.AddCounter(
            "parityd_requests_total", "Finished calls.", count,
            {{"operation", method}, {"code", code}, {"status", absl::StatusCodeToString(status)}});
      }
      const Labels labels = {{"operation", method}, {"code", code}};
      builder.AddCounter("parityd_request_input_bytes_total", "Shard bytes in requests.",
                         totals.input_bytes, labels);
      builder.AddCounter("parityd_request_output_bytes_total", "Shard bytes in replies.",
                         totals.output_bytes, labels);
      latencies += totals.latencies;
    }
    builder.AddHistogram("parityd_request_duration_seconds", "Call duration.", latencies,
                         {{"operation", method}});
  }
}

void AddJobs(MetricsBuilder& builder, const ServerStats& stats) {
  const Scheduler::Stats& jobs = stats.jobs;
  for (const auto& [outcome, count] : {std::pair{"succeeded", jobs.succeeded},
                                       {"failed", jobs.failed},
                                       {"dropped", jobs.dropped},
                                       {"refused", stats.memory.rejected_call_count}}) {
    builder.AddCounter("parityd_jobs_total", "Finished jobs.", count, {{"outcome", outcome}});
  }
  builder.AddGauge("parityd_queued_bytes", "Shard bytes of unfinished jobs.", jobs.queued_bytes);
}

void AddDevice(MetricsBuilder& builder, const DeviceInfo& info, const DeviceStats& stats) {
  const prometheus::ClientMetric::Label device = {"device", info.id};
  builder.AddGauge("parityd_device_info", "Always 1.", 1,
                   {device, {"name", info.name}, {"driver", info.driver_version}});
  using enum DeviceState;
  for (const auto state : {kInService, kStandby, kOutOfService}) {
    builder.AddGauge("parityd_device_state", "1 for the state that the device is in.",
                     state == stats.state, {device, {"state", GetDeviceStateName(state)}});
  }
  for (const auto& [kind, count] : {std::pair{"failed_check", stats.failed_checks},
                                    {"error", stats.errors},
                                    {"hang", stats.hangs}}) {
    builder.AddCounter("parityd_device_faults_total", "Wrong results caught, errors and hangs.",
                       count, {device, {"kind", kind}});
  }
  const auto add_counter = [&](const char* name, const char* help, double value) {
    builder.AddCounter(name, help, value, {device});
  };
  add_counter("parityd_device_busy_seconds_total", "Time with a batch.", stats.busy_seconds);
  add_counter("parityd_device_batches_total", "Batches run.", stats.batches);
  add_counter("parityd_device_tiles_total", "Tiles in those batches.", stats.tiles);
  add_counter("parityd_device_input_bytes_total", "Shard bytes read.", stats.input_bytes);
  add_counter("parityd_device_output_bytes_total", "Shard bytes written.", stats.output_bytes);
  add_counter("parityd_device_fallback_tiles_total", "Tiles run again after a fault.",
              stats.fallback_tiles);
  add_counter("parityd_device_disputed_tiles_total",
              "Tiles of shared memory that were run again from a private copy.",
              stats.disputed_tiles);
  add_counter("parityd_device_recoveries_total", "Returns to service.", stats.recoveries);
}

void AddMemory(MetricsBuilder& builder, const ServerStats& stats) {
  const PlanCache::Stats& plans = stats.plans;
  builder.AddGauge("parityd_memory_budget_bytes", "The host memory budget.",
                   stats.memory.total_bytes);
  builder.AddGauge("parityd_memory_reserved_bytes", "The reserved part of the budget.",
                   stats.memory.reserved_bytes);
  builder.AddGauge("parityd_shared_regions", "Shared memory regions.", stats.region_count);
  builder.AddGauge("parityd_plan_cache_bytes", "The size of the cached plans.", plans.bytes);
  for (const auto& [result, count] : {std::pair{"hit", plans.hits}, {"miss", plans.misses}}) {
    builder.AddCounter("parityd_plan_cache_lookups_total", "Plan cache lookups.", count,
                       {{"result", result}});
  }
}

}  // namespace

std::string RenderMetrics(const StatsSource* source) {
  MetricsBuilder builder;
  AddProcess(builder);
  const Health health = source != nullptr ? source->GetHealth() : Health{.ready = false};
  builder.AddGauge("parityd_ready", "1 if the daemon accepts new calls.", health.ready);
  if (source == nullptr) return builder.Serialize();

  builder.AddGauge("parityd_degraded", "1 if a device is out of service.", health.degraded);
  builder.AddGauge("parityd_on_gpu", "1 if a GPU is in service.", health.on_gpu);
  const ServerStats stats = source->GetStats();
  AddCalls(builder, stats.calls);
  AddJobs(builder, stats);
  for (size_t i = 0; i < stats.devices.size(); ++i) {
    AddDevice(builder, stats.devices[i], stats.jobs.devices[i]);
  }
  AddMemory(builder, stats);
  return builder.Serialize();
}

}  // namespace parityd
