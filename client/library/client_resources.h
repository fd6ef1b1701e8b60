#pragma once

#include <memory>
#include <string>

#include "client/library/completion_threads.h"
#include "client/library/connections.h"
#include "client/library/partition.h"
#include "client/library/shared_buffers.h"
#include "client/library/shared_memory_pool.h"
#include "client/library/worker_pool.h"
#include "parityd/client.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd {
namespace internal {

// What all operations of one Client share. Members are destroyed in reverse order, so operations in
// flight finish first.
struct ClientResources {
  ClientResources(const ClientOptions& options, const Targets& targets,
                  const std::shared_ptr<grpc::ChannelCredentials>& credentials);

  absl::StatusOr<std::string> GetRegionSocketPath() const;
  absl::StatusOr<MappedRegion> AllocateRegion(size_t bytes, absl::Duration timeout) const;
  // INVALID_ARGUMENT unless `code` allows `shard_bytes`. The daemon rejects an unknown code.
  absl::Status CheckShardBytes(const Code& code, size_t shard_bytes) const;
  PartitionLimits GetPartitionLimits() const { return {codes.limits(), pool.HasRegions()}; }

  v1::ListCodesResponse codes;
  Connections connections;
  const std::shared_ptr<SharedBuffers> buffers = std::make_shared<SharedBuffers>();
  SharedMemoryPool pool;
  WorkerPool workers;
  CompletionThreads completion_threads;
};

}  // namespace internal

struct Client::State : internal::ClientResources {
  using ClientResources::ClientResources;
};

}  // namespace parityd
