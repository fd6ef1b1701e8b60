#include "server/daemon.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>
#include <utility>

#include "common/heap.h"
#include "common/ticker.h"
#include "server/calls/info_service.h"
#include "server/transport/acceptor.h"
#include "server/transport/grpc_server.h"

namespace parityd {
namespace {

constexpr size_t kMaxProbeConnections = 512;

// A small budget cannot hold a burst of calls on even one wide connection.
size_t GetMaxWideConnections(uint64_t memory_bytes) {
  return memory_bytes < 1024 * kMiB ? 0 : std::min<size_t>(memory_bytes / (64 * kMiB), 256);
}

// Everything that calls can reach, in the order in which it starts.
class ServerComponents final : public StatsSource {
 public:
  ServerComponents(DeviceSet devices, Daemon::Options options)
      : device_set(std::move(devices)), options_(std::move(options)) {}

  ~ServerComponents() override {
    acceptor_.reset();
    // The remaining calls are overdue, or are health watches, which never end.
    const absl::Time deadline = absl::Now() + absl::Milliseconds(500);
    for (const auto& server : servers_) server->Shutdown(deadline);
  }

  absl::Status Start(const std::vector<std::unique_ptr<Endpoint>>& endpoints) {
    ASSIGN_OR_RETURN(tls_, Tls::Create(options_.tls));
    std::vector<FileDescriptor> region_listeners;
    for (const auto& endpoint : endpoints) {
      if (!endpoint->is_unix()) continue;
      ASSIGN_OR_RETURN(region_listeners.emplace_back(),
                       endpoint->ListenForRegions(options_.socket_mode));
    }
    const char* region_socket = region_listeners.empty() ? "" : kRegionSocketSuffix;
    ASSIGN_OR_RETURN(resources, ServerResources::Create(device_set, std::move(region_listeners),
                                                        options_.resources));
    info_ = std::make_unique<InfoService>(*this, device_set, region_socket);
    ASSIGN_OR_RETURN(std::vector<Acceptor::ConnectionLimit> limit, StartServers());
    RunMaintenance();
    ticker_ = StartTicker(absl::Milliseconds(100), [this] { RunMaintenance(); });

    std::vector<Acceptor::Listener> listeners;
    for (const auto& endpoint : endpoints) {
      ASSIGN_OR_RETURN(std::vector<FileDescriptor> sockets, endpoint->Listen(options_.socket_mode));
      for (FileDescriptor& socket : sockets)
        listeners.push_back({std::move(socket), endpoint->is_unix()});
    }
    acceptor_ =
        std::make_unique<Acceptor>(std::move(listeners), std::move(limit), resources->budget());
    return absl::OkStatus();
  }

  ServerStats GetStats() const override { return resources->GetStats(); }

  Health GetHealth() const override {
    Health health = AssessHealth(device_set, resources->scheduler().stats().devices);
    if (stopping_) {
      health.ready = false;
      health.summary = "stopping";
    }
    return health;
  }

  // Returns the time by which the active calls should have ended.
  absl::Time Drain() {
    if (!acceptor_) return absl::Now();
    stopping_ = true;
    PublishHealth();
    absl::SleepFor(options_.drain_delay);
    const absl::Time deadline = absl::Now() + options_.drain_timeout;
    for (CoderService* coder : coders_) coder->RejectNewCalls();
    for (CoderService* coder : coders_) coder->WaitForCalls(deadline);
    // A failed driver may never return, so it is not waited for.
    return GetHealth().degraded ? absl::Now() : deadline;
  }

  const DeviceSet device_set;
  std::unique_ptr<ServerResources> resources;

 private:
  absl::StatusOr<std::vector<Acceptor::ConnectionLimit>> StartServers() {
    using enum GrpcServer::ConnectionClass;
    const size_t max_count = std::max(options_.max_connections, 1);
    const size_t wide_count =
        std::min(max_count, GetMaxWideConnections(options_.resources.GetMemoryBytes()));
    const bool tls = !options_.tls.cert_file.empty();
    const std::pair<GrpcServer::ConnectionClass, Acceptor::ConnectionLimit> classes[] = {
        {kWide, {wide_count, GrpcServer::GetBytesPerConnection(kWide, tls)}},
        {kNarrow, {max_count - wide_count, GrpcServer::GetBytesPerConnection(kNarrow, tls)}},
        {kProbe, {kMaxProbeConnections}}};
    std::vector<Acceptor::ConnectionLimit> limits;
    for (const auto& [connection_class, limit] : classes) {
      if (limit.max_count == 0) continue;
      GrpcServer::Options options{tls_->credentials(), &quota_, options_.max_connection_age};
      if (connection_class != kProbe) options.services = options_.extra_services;
      options.services.push_back(info_.get());
      ASSIGN_OR_RETURN(auto started,
                       GrpcServer::Start(connection_class, resources->GetCoderMethods(),
                                         resources->call_metrics(), options));
      GrpcServer* server = servers_.emplace_back(std::move(started)).get();
      if (server->coder() != nullptr) coders_.push_back(server->coder());
      limits.push_back({limit.max_count, limit.bytes_per_connection,
                        std::bind_front(&GrpcServer::AdoptConnection, server)});
    }
    return limits;
  }

  void RunMaintenance() {
    const absl::Time now = absl::Now();
    resources->RunMaintenance(now);
    for (CoderService* coder : coders_) coder->CheckProgress(now);
    const uint64_t buffer_limit = resources->budget().GetTransportBufferLimit();
    quota_.Resize(buffer_limit);
    TrimHeap(buffer_limit + resources->plan_cache().stats().bytes);
    PublishHealth();
  }

  void PublishHealth() {
    const std::lock_guard lock(publish_mutex_);
    const Health health = GetHealth();
    const std::pair live_and_ready(!health.must_restart, health.ready);
    // Each setting wakes every watcher, changed or not.
    if (std::exchange(published_health_, live_and_ready) == live_and_ready) return;
    for (const auto& server : servers_) server->SetHealth(!health.must_restart, health.ready);
  }

  const Daemon::Options options_;
  std::atomic<bool> stopping_ = false;
  std::mutex publish_mutex_;
  std::optional<std::pair<bool, bool>> published_health_;
  std::unique_ptr<Tls> tls_;
  std::unique_ptr<InfoService> info_;
  grpc::ResourceQuota quota_;
  std::vector<std::unique_ptr<GrpcServer>> servers_;
  std::vector<CoderService*> coders_;
  std::jthread ticker_;
  std::unique_ptr<Acceptor> acceptor_;
};

class RunningDaemon final : public Daemon {
 public:
  RunningDaemon(std::vector<std::unique_ptr<Endpoint>> endpoints, DeviceSet device_set,
                const Options& options)
      : endpoints_(std::move(endpoints)),
        components_(std::make_unique<ServerComponents>(std::move(device_set), options)) {}

  // A hung device may hold a call or a thread forever. The components are then leaked until
  // the process exits.
  ~RunningDaemon() override {
    constexpr absl::Duration kTeardownTimeout = absl::Seconds(2);
    const absl::Time deadline = components_->Drain() + kTeardownTimeout;
    std::packaged_task teardown(
        [components = std::move(components_)]() mutable { components.reset(); });
    const std::future<void> teardown_done = teardown.get_future();
    std::thread thread(std::move(teardown));
    if (teardown_done.wait_until(absl::ToChronoTime(deadline)) == std::future_status::ready) {
      thread.join();
    } else {
      spdlog::warn("stopping without the calls that a device still holds");
      thread.detach();
    }
  }

  absl::Status Listen() {
    RETURN_IF_ERROR(components_->Start(endpoints_));
    for (const auto& endpoint : endpoints_) addresses_.push_back(endpoint->address());
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }
  Health GetHealth() const override { return components_->GetHealth(); }
  ServerStats GetStats() const override { return components_->GetStats(); }

 private:
  const std::vector<std::unique_ptr<Endpoint>> endpoints_;
  std::vector<std::string> addresses_;
  std::unique_ptr<ServerComponents> components_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(
    std::vector<std::unique_ptr<Endpoint>> endpoints, DeviceSet device_set,
    const Options& options) {
  auto daemon =
      std::make_unique<RunningDaemon>(std::move(endpoints), std::move(device_set), options);
  RETURN_IF_ERROR(daemon->Listen());
  return daemon;
}

}  // namespace parityd
