#pragma once

#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/calls/coder_service.h"
#include "server/transport/acceptor.h"

namespace grpc {
class CallbackGenericService;
namespace experimental {
class ExternalConnectionAcceptor;
}
}  // namespace grpc

namespace parityd {

// A gRPC server for one class of connection. gRPC sets flow control for a whole server, and windows
// that are fastest for a few connections would take gigabytes for a thousand.
class GrpcServer {
 public:
  enum class ConnectionClass {
    kWide,    // gRPC sizes the flow-control windows.
    kNarrow,  // A call can send only 64 KiB before the daemon reads it.
    kProbe,   // Over the limit: serves only health and InfoService, and soon closes.
  };
  struct Options {
    std::shared_ptr<grpc::ServerCredentials> tcp_credentials;
    const grpc::ResourceQuota* quota = nullptr;
    absl::Duration max_connection_age;
    std::vector<grpc::Service*> services;  // Besides CoderService, health and reflection.
  };

  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(ConnectionClass connection_class,
                                                           std::vector<CoderMethod> methods,
                                                           CallMetrics& metrics,
                                                           const Options& options);
  // The size that its buffers reach under load.
  static uint64_t GetBytesPerConnection(ConnectionClass connection_class, bool tls);
  GrpcServer();
  ~GrpcServer();

  // Serves a connected socket. Only one thread may call it.
  void AdoptConnection(FileDescriptor socket, const Acceptor::Listener& listener);

  void SetHealth(bool live, bool ready);
  // Null for ConnectionClass::kProbe.
  CoderService* coder() const { return coder_.get(); }
  // Cancels the calls that remain at `deadline`, and waits until they have ended.
  void Shutdown(absl::Time deadline);

 private:
  std::unique_ptr<CoderService> coder_;
  bool has_started_threads_ = false;
  std::unique_ptr<grpc::CallbackGenericService> rejecting_service_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> tcp_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> unix_;
};

}  // namespace parityd
