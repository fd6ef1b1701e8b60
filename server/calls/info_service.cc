#include "server/calls/info_service.h"

#include <ctime>

#include "common/rpc/wire.h"
#include "server/calls/limits.h"

namespace parityd {
namespace {

void FillMessage(const DeviceInfo& info, v1::Device& device) {
  using enum DeviceInfo::Type;
  device.set_id(info.id);
  device.set_name(info.name);
  device.set_vendor(info.vendor);
  device.set_type(info.type == kGpu ? "gpu" : info.type == kCpu ? "cpu" : "other");
  device.set_platform(info.platform);
  device.set_opencl_version(info.opencl_version);
  device.set_driver_version(info.driver_version);
  device.set_compute_units(info.compute_units);
  device.set_memory_bytes(info.memory_bytes);
  device.set_max_allocation_bytes(info.max_allocation_bytes);
  device.set_local_memory_bytes(info.local_memory_bytes);
  device.set_max_work_group_size(info.max_work_group_size);
  device.mutable_kernels()->Assign(info.kernels.begin(), info.kernels.end());
}

void FillMessage(const DeviceInfo& info, const DeviceStats& stats, v1::DeviceStats& device) {
  device.set_id(info.id);
  device.set_name(info.name);
  device.set_batches(stats.batches);
  device.set_tiles(stats.tiles);
  device.set_input_bytes(stats.input_bytes);
  device.set_output_bytes(stats.output_bytes);
  device.set_upload_seconds(stats.seconds.upload);
  device.set_kernel_seconds(stats.seconds.kernel);
  device.set_download_seconds(stats.seconds.download);
  device.set_state(GetDeviceStateName(stats.state));
  device.set_last_fault(stats.last_fault);
  device.set_busy_seconds(stats.busy_seconds);
  device.set_failed_checks(stats.failed_checks);
  device.set_errors(stats.errors);
  device.set_hangs(stats.hangs);
  device.set_fallback_tiles(stats.fallback_tiles);
  device.set_recoveries(stats.recoveries);
  device.set_disputed_tiles(stats.disputed_tiles);
}

void AddLatencies(const CallMetrics::ByMethod& calls, v1::GetStatsResponse& reply) {
  LatencyHistogram latencies;
  for (const auto& [method, by_code] : calls) {
    for (const auto& [code, totals] : by_code) latencies += totals.latencies;
  }
  for (size_t i = 0; i < latencies.cumulative_counts.size(); ++i) {
    v1::LatencyBucket& bucket = *reply.add_call_latencies();
    bucket.set_at_most_seconds(LatencyHistogram::kBoundsSeconds[i]);
    bucket.set_calls(latencies.cumulative_counts[i]);
  }
}

}  // namespace

grpc::Status InfoService::GetHealth(grpc::ServerContext*, const v1::GetHealthRequest*,
                                    v1::GetHealthResponse* reply) {
  const Health health = source_.GetHealth();
  reply->set_serving(health.ready);
  reply->set_summary(health.summary);
  reply->set_on_gpu(health.on_gpu);
  reply->set_degraded(health.degraded);
  reply->set_version(PARITYD_VERSION);
  return grpc::Status::OK;
}

grpc::Status InfoService::ListDevices(grpc::ServerContext*, const v1::ListDevicesRequest*,
                                      v1::ListDevicesResponse* reply) {
  const std::vector<DeviceStats> device_stats = source_.GetStats().jobs.devices;
  for (size_t i = 0; i < device_stats.size(); ++i) {
    v1::Device& device = *reply->add_devices();
    FillMessage(device_set_.devices[i]->info(), device);
    device.set_in_use(true);
    device.set_state(GetDeviceStateName(device_stats[i].state));
    device.set_last_fault(device_stats[i].last_fault);
  }
  for (const auto& [info, reason] : device_set_.skipped) {
    v1::Device& device = *reply->add_devices();
    FillMessage(info, device);
    device.set_skip_reason(reason);
  }
  reply->mutable_platforms()->Assign(device_set_.platforms.begin(), device_set_.platforms.end());
  return grpc::Status::OK;
}

grpc::Status InfoService::ListCodes(grpc::ServerContext*, const v1::ListCodesRequest*,
                                    v1::ListCodesResponse* reply) {
  for (const CodeFamily* family : GetAllCodes()) {
    v1::CodeInfo& code = *reply->add_codes();
    code.set_name(family->name);
    code.set_matches(family->compatible_library);
    code.set_symbol_bits(8 * family->field().symbol_bytes());
    code.set_shard_bytes_multiple(family->shard_bytes_multiple);
    code.set_limits(family->limits);
    code.set_mds(family->is_mds);
  }
  v1::Limits& limits = *reply->mutable_limits();
  limits.set_max_message_bytes(kMaxMessageBytes);
  limits.set_max_batch_stripes(wire::kMaxStripes);
  limits.set_shared_memory_socket(shared_memory_socket_);
  return grpc::Status::OK;
}

grpc::Status InfoService::GetStats(grpc::ServerContext*, const v1::GetStatsRequest*,
                                   v1::GetStatsResponse* reply) {
  const auto [devices, jobs, calls, memory, plans, region_count] = source_.GetStats();
  reply->set_uptime_seconds(absl::ToDoubleSeconds(absl::Now() - start_time_));
  reply->set_cpu_seconds(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  reply->set_jobs_succeeded(jobs.succeeded);
  reply->set_jobs_failed(jobs.failed);
  reply->set_jobs_dropped(jobs.dropped);
  reply->set_jobs_refused(memory.rejected_call_count);
  reply->set_queued_bytes(jobs.queued_bytes);
  reply->set_plan_cache_bytes(plans.bytes);
  reply->set_plan_cache_hits(plans.hits);
  reply->set_plan_cache_misses(plans.misses);
  reply->set_memory_budget_bytes(memory.total_bytes);
  reply->set_memory_reserved_bytes(memory.reserved_bytes);
  reply->set_shared_regions(region_count);
  for (size_t i = 0; i < jobs.devices.size(); ++i) {
    FillMessage(devices[i], jobs.devices[i], *reply->add_devices());
  }
  AddLatencies(calls, *reply);
  return grpc::Status::OK;
}

}  // namespace parityd
