#include "client/library/connections.h"

#include <grpcpp/create_channel.h>

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/library/credentials.h"
#include "common/rpc/address.h"
#include "common/rpc/protocol.h"

namespace parityd::internal {
namespace {

constexpr char kBalanceOverReadyDaemons[] = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "healthCheckConfig": {"serviceName": "parityd.v1.CoderService"}
})";

grpc::ChannelArguments MakeChannelArguments(const ClientOptions& options, const Targets& targets) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Without this, channels to one address share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's own retries stop at 256 KiB, and are unsafe for outputs in shared memory.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  // Current gRPC waits this long for a ping's acknowledgement (default: 1 minute), regardless of
  // GRPC_ARG_KEEPALIVE_TIMEOUT_MS. It has no public macro for the name.
  arguments.SetInt("grpc.http2.ping_timeout_ms", kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Shards must not go through an HTTP proxy set in the environment.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A rolling restart can replace every address within the default of 30 s.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  if (targets.is_load_balanced) arguments.SetServiceConfigJSON(kBalanceOverReadyDaemons);
  // The default would be made from a Unix socket's path, which need not be a valid header.
  if (GetUnixSocketPath(options.address))
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  if (UsesTls(options) && !options.tls.server_name.empty()) {
    arguments.SetSslTargetNameOverride(options.tls.server_name);
  }
  return arguments;
}

// Also starts connecting an idle channel.
bool HasState(grpc_connectivity_state state, const Connections::Connection& connection) {
  return connection.channel->GetState(/*try_to_connect=*/true) == state;
}

}  // namespace

Connections::Connections(ClientOptions options, const Targets& targets,
                         const std::shared_ptr<grpc::ChannelCredentials>& credentials)
    : options_(std::move(options)),
      client_id_(absl::StrCat(absl::Hex(absl::Uniform<uint64_t>(absl::BitGen())))) {
  const grpc::ChannelArguments coding = MakeChannelArguments(options_, targets);
  grpc::ChannelArguments control_plane = coding;
  control_plane.SetInt(GRPC_ARG_INHIBIT_HEALTH_CHECKING, 1);
  for (const std::string& uri : targets.uris) {
    Target& target = targets_.emplace_back();
    for (int i = 0; i < options_.connections; ++i) {
      target.coding.emplace_back(grpc::CreateCustomChannel(uri, credentials, coding));
    }
    if (targets.is_load_balanced) {
      target.control_plane.emplace(grpc::CreateCustomChannel(uri, credentials, control_plane));
    }
  }
}

void Connections::WaitForAnyTarget(absl::Time deadline) {
  const auto count = [&](grpc_connectivity_state state) {
    return std::ranges::count_if(
        targets_, [&](Target& target) { return HasState(state, *target.control_plane); });
  };
  while (targets_.size() > 1 && count(GRPC_CHANNEL_READY) == 0 &&
         count(GRPC_CHANNEL_TRANSIENT_FAILURE) < std::ssize(targets_) && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(1));
  }
}

Connections::Connection& Connections::Target::GetConnection(Purpose purpose) {
  if (purpose == Purpose::kControlPlane && control_plane) return *control_plane;
  return *std::ranges::min_element(
      coding, {}, [](const Connection& connection) { return connection.calls.load(); });
}

Connections::Connection& Connections::SelectConnection(Purpose purpose) {
  if (targets_.size() == 1) return targets_[0].GetConnection(purpose);
  const size_t first = next_target_++;
  for (size_t i = 0; i < targets_.size(); ++i) {
    Target& target = targets_[(first + i) % targets_.size()];
    Connection& connection = target.GetConnection(purpose);
    if (HasState(GRPC_CHANNEL_READY, *target.control_plane) &&
        !HasState(GRPC_CHANNEL_TRANSIENT_FAILURE, connection)) {
      next_target_ += i;  // Otherwise the target after a failed one would get twice the load.
      return connection;
    }
  }
  return targets_[first % targets_.size()].GetConnection(purpose);
}

std::shared_ptr<Connections::Connection> Connections::AcquireConnection(Purpose purpose) {
  Connection& chosen = SelectConnection(purpose);
  ++chosen.calls;
  return {&chosen, [](Connection* acquired) { --acquired->calls; }};
}

}  // namespace parityd::internal
