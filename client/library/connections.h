#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "client/library/targets.h"
#include "parityd/client.h"

namespace parityd::internal {

// A pool of connections to the daemons. Thread-safe.
class Connections {
 public:
  // A channel to all daemons of one target.
  struct Connection {
    explicit Connection(const std::shared_ptr<grpc::Channel>& opened)
        : channel(opened), stub(opened) {}

    std::shared_ptr<grpc::Channel> channel;
    grpc::GenericStub stub;
    std::atomic<int> calls = 0;
  };

  enum class Purpose {
    kCoding,
    kControlPlane,  // Ignores health checks, so it also reaches a daemon that is not ready.
  };

  Connections(ClientOptions options, const Targets& targets,
              const std::shared_ptr<grpc::ChannelCredentials>& credentials);

  // With several targets, waits until one is connected or all have failed.
  void WaitForAnyTarget(absl::Time deadline);
  // The least loaded connection of the next ready target. The pointer counts as one RPC of load.
  std::shared_ptr<Connection> AcquireConnection(Purpose purpose);

  const ClientOptions& options() const { return options_; }
  // Random; identifies this client to the daemon's fair queue.
  const std::string& client_id() const { return client_id_; }

 private:
  struct Target {
    Connection& GetConnection(Purpose purpose);

    std::deque<Connection> coding;
    std::optional<Connection> control_plane;  // Set if `coding` uses health checks.
  };

  Connection& SelectConnection(Purpose purpose);

  const ClientOptions options_;
  const std::string client_id_;
  std::deque<Target> targets_;
  std::atomic<size_t> next_target_ = 0;
};

}  // namespace parityd::internal
