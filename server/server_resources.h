#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "server/calls/coder_service.h"
#include "server/calls/daemon_executor.h"
#include "server/devices/device_set.h"
#include "server/memory/regions.h"
#include "server/memory/workspaces.h"
#include "server/metrics/server_stats.h"

namespace parityd {

// Owns and connects the parts between the gRPC services and the devices, which must outlive it.
class ServerResources {
 public:
  static constexpr uint64_t kMinMemoryBytes = 256 * kMiB;

  struct Options {
    // `memory_bytes`, or its default: a quarter of the memory that the process may use.
    uint64_t GetMemoryBytes() const;
    absl::Status Validate() const;

    uint64_t memory_bytes = 0;
    Scheduler::Options scheduler;
    absl::Duration stall_timeout = CallTimeouts().stall;
    absl::Duration admission_timeout = CallTimeouts().admission;
  };

  static absl::StatusOr<std::unique_ptr<ServerResources>> Create(
      const DeviceSet& device_set, std::vector<FileDescriptor> region_listeners,
      const Options& options);

  std::vector<CoderMethod> GetCoderMethods();
  ServerStats GetStats() const;
  // Expires waits and idle workspaces. Call it periodically.
  void RunMaintenance(absl::Time now);

  MemoryBudget& budget() { return budget_; }
  CallMetrics& call_metrics() { return call_metrics_; }
  const Scheduler& scheduler() const { return scheduler_; }
  const PlanCache& plan_cache() const { return plan_cache_; }

 private:
  ServerResources(const DeviceSet& device_set, std::vector<FileDescriptor> region_listeners,
                  const Options& options, PinnedMemory staging);

  const std::vector<Device*> devices_;
  const CallTimeouts timeouts_;
  const PinnedMemory staging_;
  CallMetrics call_metrics_;
  ReadHistory read_history_;
  MemoryBudget budget_;
  WorkspacePool workspaces_;
  RegionRegistry regions_;
  PlanCache plan_cache_;
  Scheduler scheduler_;
  PlannerPool planners_;
  DaemonExecutor executor_;
  FairThreadPool copy_pool_;
};

}  // namespace parityd
