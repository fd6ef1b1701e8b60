#pragma once

#include <string>

#include "parityd/v1/parityd.grpc.pb.h"
#include "server/devices/device_set.h"
#include "server/metrics/server_stats.h"

namespace parityd {

class InfoService final : public v1::InfoService::Service {
 public:
  InfoService(const StatsSource& source, const DeviceSet& device_set,
              std::string shared_memory_socket)
      : source_(source),
        device_set_(device_set),
        shared_memory_socket_(std::move(shared_memory_socket)) {}

  grpc::Status GetHealth(grpc::ServerContext*, const v1::GetHealthRequest*,
                         v1::GetHealthResponse* reply) override;
  grpc::Status ListDevices(grpc::ServerContext*, const v1::ListDevicesRequest*,
                           v1::ListDevicesResponse* reply) override;
  grpc::Status ListCodes(grpc::ServerContext*, const v1::ListCodesRequest*,
                         v1::ListCodesResponse* reply) override;
  grpc::Status GetStats(grpc::ServerContext*, const v1::GetStatsRequest*,
                        v1::GetStatsResponse* reply) override;

 private:
  const StatsSource& source_;
  const DeviceSet& device_set_;
  const std::string shared_memory_socket_;
  const absl::Time start_time_ = absl::Now();
};

}  // namespace parityd
