#include "client/library/client_resources.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "client/library/unary_call.h"
#include "common/rpc/address.h"
#include "common/status_macros.h"

namespace parityd::internal {
namespace {

// Pools are optional, so they leave a quarter of the daemon's memory budget free.
absl::StatusOr<MappedRegion> AllocatePoolRegion(ClientResources& resources, size_t bytes,
                                                const std::stop_token& stop) {
  const absl::Duration timeout = resources.connections.options().connect_timeout;
  ASSIGN_OR_RETURN(const v1::GetStatsResponse stats,
                   CallUnaryMethod(resources.connections, &v1::InfoService::Stub::GetStats, {},
                                   {.timeout = timeout, .stop = stop}));
  if (stats.memory_reserved_bytes() + bytes > stats.memory_budget_bytes() / 4 * 3) {
    return absl::UnavailableError("the daemon's memory budget has no capacity for a pool region");
  }
  return resources.AllocateRegion(bytes, timeout);
}

}  // namespace

ClientResources::ClientResources(const ClientOptions& options, const Targets& targets,
                                 const std::shared_ptr<grpc::ChannelCredentials>& credentials)
    : connections(options, targets, credentials),
      pool(GetUnixSocketPath(options.address) ? options.shared_pool_bytes : 0,
           [this](size_t bytes, const std::stop_token& stop) {
             return AllocatePoolRegion(*this, bytes, stop);
           }),
      completion_threads(options.connections) {}

absl::StatusOr<std::string> ClientResources::GetRegionSocketPath() const {
  const std::string& address = connections.options().address;
  const std::optional<std::string> path = GetUnixSocketPath(address);
  const std::string& suffix = codes.limits().shared_memory_socket();
  if (!path || suffix.empty()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("address is %s; shared memory requires unix:PATH", address));
  }
  return *path + suffix;
}

absl::StatusOr<MappedRegion> ClientResources::AllocateRegion(size_t bytes,
                                                             absl::Duration timeout) const {
  ASSIGN_OR_RETURN(const std::string socket_path, GetRegionSocketPath());
  return MappedRegion::Allocate(socket_path, bytes, timeout);
}

absl::Status ClientResources::CheckShardBytes(const Code& code, size_t shard_bytes) const {
  const auto info = std::ranges::find_if(codes.codes(), [&](const v1::CodeInfo& candidate) {
    return absl::EqualsIgnoreCase(candidate.name(), code.name);
  });
  const uint32_t multiple =
      info == codes.codes().end() ? 1 : std::max(info->shard_bytes_multiple(), 1U);
  if (shard_bytes > 0 && shard_bytes % multiple == 0) return absl::OkStatus();
  return InvalidArgument("shards have %d bytes, expected a positive multiple of %d for %s",
                         shard_bytes, multiple, code.name);
}

}  // namespace parityd::internal
