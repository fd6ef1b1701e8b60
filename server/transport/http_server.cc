#include "server/transport/http_server.h"

#include <microhttpd.h>

#include <cerrno>
#include <mutex>
#include <vector>

#include "common/rpc/address.h"
#include "common/status_macros.h"
#include "server/metrics/exposition.h"
#include "server/transport/endpoint.h"

namespace parityd {
namespace {

constexpr unsigned kMaxConnections = 256;
// So that one host cannot block health probes.
constexpr unsigned kMaxConnectionsPerHost = 64;
constexpr unsigned kIdleTimeoutSeconds = 10;

constexpr unsigned kOk = MHD_HTTP_OK;
constexpr unsigned kUnavailable = MHD_HTTP_SERVICE_UNAVAILABLE;

struct Reply {
  unsigned status = kOk;
  std::string body;
  const char* type = "text/plain; charset=utf-8";
};

class MicrohttpdServer final : public MetricsHttpServer {
 public:
  ~MicrohttpdServer() override {
    for (MHD_Daemon* server : servers_) MHD_stop_daemon(server);
  }

  absl::Status Listen(Endpoint& endpoint) {
    address_ = endpoint.address();
    ASSIGN_OR_RETURN(std::vector<FileDescriptor> sockets, endpoint.Listen(/*mode=*/0));
    for (FileDescriptor& socket : sockets) {
      MHD_Daemon* server = MHD_start_daemon(
          MHD_USE_AUTO_INTERNAL_THREAD, 0, nullptr, nullptr, HandleRequest, this,
          MHD_OPTION_LISTEN_SOCKET, socket.Release(), MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,
          MHD_OPTION_PER_IP_CONNECTION_LIMIT, kMaxConnectionsPerHost, MHD_OPTION_CONNECTION_TIMEOUT,
          kIdleTimeoutSeconds, MHD_OPTION_END);
      if (server == nullptr) return absl::UnavailableError("cannot serve HTTP on " + address_);
      servers_.push_back(server);
    }
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

  void Watch(const StatsSource* source) override {
    const std::lock_guard lock(mutex_);
    source_ = source;
  }

 private:
  Reply MakeReply(std::string_view method, std::string_view path) {
    if (method != "GET" && method != "HEAD") return {MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n"};
    if (path == "/livez") return {kOk, "ok\n"};
    const std::lock_guard lock(mutex_);
    if (path == "/metrics") {
      return {kOk, RenderMetrics(source_), "text/plain; version=0.0.4; charset=utf-8"};
    }
    if (path != "/readyz") return {MHD_HTTP_NOT_FOUND, "try /metrics, /livez or /readyz\n"};
    if (source_ == nullptr) return {kUnavailable, "starting or stopping\n"};
    const Health health = source_->GetHealth();
    return {health.ready ? kOk : kUnavailable, health.summary + "\n"};
  }

  static MHD_Result HandleRequest(void* self, MHD_Connection* connection, const char* path,
                                  const char* method, const char*, const char*, size_t*, void**) {
    Reply reply = static_cast<MicrohttpdServer*>(self)->MakeReply(method, path);
    MHD_Response* response = MHD_create_response_from_buffer(reply.body.size(), reply.body.data(),
                                                             MHD_RESPMEM_MUST_COPY);
    if (response == nullptr) return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply.type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    const MHD_Result result = MHD_queue_response(connection, reply.status, response);
    MHD_destroy_response(response);
    return result;
  }

  std::string address_;
  std::mutex mutex_;
  const StatsSource* source_ = nullptr;
  std::vector<MHD_Daemon*> servers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsHttpServer>> MetricsHttpServer::Start(
    const std::string& address) {
  if (GetUnixSocketPath(address)) {
    return InvalidArgument("--metrics-listen is %s; expected HOST:PORT", address);
  }
  // Any host may connect: probes have no certificate, and nothing here changes or shows a job.
  ASSIGN_OR_RETURN(const auto endpoint,
                   Endpoint::BindAddress(address, /*allowed_beyond_loopback=*/true));
  auto server = std::make_unique<MicrohttpdServer>();
  RETURN_IF_ERROR(server->Listen(*endpoint));
  return server;
}

}  // namespace parityd
