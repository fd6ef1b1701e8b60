#include "server/transport/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <utility>

#include "common/arithmetic.h"
#include "common/rpc/protocol.h"
#include "parityd/v1/parityd.grpc.pb.h"
#include "server/calls/error_metadata.h"
#include "server/calls/limits.h"

namespace parityd {
namespace {

constexpr int kMaxCallsPerConnection = 1024;
constexpr int kNarrowWindowBytes = 64 << 10;
constexpr absl::Duration kProbeConnectionAge = absl::Milliseconds(500);
constexpr absl::Duration kProbeGrace = absl::Seconds(2);
constexpr int kProbeWindowBytes = 1024;
// Each connection keeps a buffer of up to this size.
constexpr int kWideReadBytes = 1 << 20;
constexpr int kNarrowReadBytes = 128 << 10;

// 1.83 keeps about 1 MiB regardless of its settings. So does 1.51, but only because of an
// experiment.
bool GrpcHonorsReadSizes() { return grpc::Version().starts_with("1.51."); }

// Only the environment turns that off, which is safe to change before main.
[[gnu::constructor]] void EnableGrpcReadSizes() {
  if (GrpcHonorsReadSizes()) setenv("GRPC_EXPERIMENTS", "-tcp_read_chunks", 0);
}

class RejectingService final : public grpc::CallbackGenericService {
 public:
  explicit RejectingService(CallMetrics& calls) : calls_(calls) {}

 private:
  struct Reactor final : grpc::ServerGenericBidiReactor {
    void OnDone() override { delete this; }
  };

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    const absl::Status status =
        AttachReason(absl::UnavailableError(kConnectionLimitMessage), kConnectionLimitReason);
    AddErrorMetadata(*context, status);
    AddRetryDelay(*context, kProbeConnectionAge);
    calls_.Record({.method = "OverConnectionLimit", .status = absl::StatusCode::kUnavailable});
    auto* reactor = new Reactor;
    reactor->Finish(ToGrpcStatus(status));
    return reactor;
  }

  CallMetrics& calls_;
};

int ToMilliseconds(absl::Duration duration) {
  // gRPC takes INT_MAX as infinite.
  return static_cast<int>(std::clamp<int64_t>(absl::ToInt64Milliseconds(duration), 1, INT_MAX));
}

void SetLimits(GrpcServer::ConnectionClass connection_class, const GrpcServer::Options& options,
               grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetResourceQuota(*options.quota);
  // gRPC inflates a message before it checks the size, and 64 MiB can inflate to 64 GiB.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kKeepaliveMs);
  // A client may ping as often as twice a second, also while it has no call open.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 500);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  // Frees what a frozen or vanished client holds.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  // Current gRPC times out keepalive pings by this argument, whose default is a minute.
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", kKeepaliveMs);
  // Current gRPC would cancel calls at random in a burst of 1,000; the budget rejects them with a
  // retry delay.
  for (const char* limit :
       {"grpc.server.max_pending_requests", "grpc.server.max_pending_requests_hard_limit"}) {
    builder.AddChannelArgument(limit, 1 << 16);
  }
  const bool probe = connection_class == GrpcServer::ConnectionClass::kProbe;
  builder.AddChannelArgument(
      GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE,
      connection_class == GrpcServer::ConnectionClass::kWide ? kWideReadBytes : kNarrowReadBytes);
  if (connection_class != GrpcServer::ConnectionClass::kWide) {
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                               probe ? kProbeWindowBytes : kNarrowWindowBytes);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, static_cast<int>(kMiB));
  }
  builder.AddChannelArgument(
      GRPC_ARG_MAX_CONNECTION_AGE_MS,
      ToMilliseconds(probe ? kProbeConnectionAge : options.max_connection_age));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS,
                             ToMilliseconds(probe ? kProbeGrace : absl::InfiniteDuration()));
}

void SetSocketOption(const FileDescriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(ConnectionClass connection_class,
                                                              std::vector<CoderMethod> methods,
                                                              CallMetrics& metrics,
                                                              const Options& options) {
  auto self = std::make_unique<GrpcServer>();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  SetLimits(connection_class, options, builder);
  for (grpc::Service* service : options.services) builder.RegisterService(service);
  if (connection_class == ConnectionClass::kProbe) {
    self->rejecting_service_ = std::make_unique<RejectingService>(metrics);
    builder.RegisterCallbackGenericService(self->rejecting_service_.get());
  } else {
    self->coder_ = CoderService::Create(
        std::move(methods), builder,
        connection_class == ConnectionClass::kWide ? kMaxMessageBytes : kNarrowWindowBytes);
  }
  constexpr auto kFromSocket =
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD;
  self->tcp_ =
      builder.experimental().AddExternalConnectionAcceptor(kFromSocket, options.tcp_credentials);
  self->unix_ = builder.experimental().AddExternalConnectionAcceptor(
      kFromSocket, grpc::InsecureServerCredentials());
  self->server_ = builder.BuildAndStart();
  if (!self->server_) return absl::InternalError("gRPC cannot start a server");

  return self;
}

uint64_t GrpcServer::GetBytesPerConnection(ConnectionClass connection_class, bool tls) {
  constexpr uint64_t kTlsBytes = 128 << 10;
  const uint64_t narrow = GrpcHonorsReadSizes() ? 192 << 10 : kMiB;
  return (connection_class == ConnectionClass::kWide ? 2 * kMiB : narrow) + (tls ? kTlsBytes : 0);
}

GrpcServer::GrpcServer() = default;

GrpcServer::~GrpcServer() {
  if (server_) Shutdown(absl::Now());
}

void GrpcServer::AdoptConnection(FileDescriptor socket, const Acceptor::Listener& listener) {
  // Not sooner: all of gRPC's threads share one poller, so idle ones would add a hop to other
  // calls.
  if (coder_ && !std::exchange(has_started_threads_, true)) coder_->StartThreads();
  if (!listener.is_unix) {
    SetSocketOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    SetSocketOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kKeepaliveMs);
    // A host that has vanished would count against the connection limit.
    SetSocketOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    SetSocketOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  }
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
  connection.listener_fd = listener.socket.get();
  connection.fd = socket.Release();
  (listener.is_unix ? unix_ : tcp_)->HandleNewConnection(&connection);
}

void GrpcServer::SetHealth(bool live, bool ready) {
  grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
  health.SetServingStatus("liveness", live);
  for (const char* name : {"", "readiness", v1::CoderService::service_full_name(),
                           v1::InfoService::service_full_name()}) {
    health.SetServingStatus(name, ready);
  }
}

void GrpcServer::Shutdown(absl::Time deadline) {
  server_->Shutdown(absl::ToChronoTime(deadline));
  if (coder_) coder_->Stop();
}

}  // namespace parityd
