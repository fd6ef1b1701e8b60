#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "server/calls/call.h"

namespace grpc {
class ServerBuilder;
}

namespace parityd {

// The name of a CoderService method, and a factory for its calls.
struct CoderMethod {
  const char* name;
  std::function<std::shared_ptr<Call>()> new_call;
};

// Serves CoderService on raw buffers and its own completion queue.
class CoderService {
 public:
  // Registers itself with `builder`, and must outlive the server. The server's flow control admits
  // `window_bytes` of a call before a read.
  static std::unique_ptr<CoderService> Create(std::vector<CoderMethod> methods,
                                              grpc::ServerBuilder& builder, uint64_t window_bytes);
  virtual ~CoderService() = default;

  // Call it once the server has started.
  virtual void StartThreads() = 0;

  // Runs Call::CheckProgress on every call. Call it periodically.
  virtual void CheckProgress(absl::Time now) = 0;

  virtual void RejectNewCalls() = 0;
  virtual void WaitForCalls(absl::Time deadline) = 0;

  // Once the server is shut down: waits until every call is destroyed.
  virtual void Stop() = 0;
};

}  // namespace parityd
