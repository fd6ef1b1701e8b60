#pragma once

#include <deque>
#include <functional>
#include <string>

#include "client/library/client_resources.h"
#include "client/library/partition.h"

namespace parityd::internal {

// One call of the library, as RPCs to one CoderService method or its batch form.
struct ClientOperation {
  std::string method;  // Such as "Encode".
  std::deque<RequestPartition> partitions;
  CallOptions options;
  // Runs once, when every tile's `result` is final and the caller's buffers are no longer in use.
  // It owns the stripes that the tiles refer to.
  std::function<void()> done;
};

struct OperationRunner {
  // Sends the partitions, several at a time and with retries. If `is_blocking`, waits for them and
  // runs `operation.done` on the calling thread; otherwise returns immediately.
  void Run(ClientOperation operation) const;

  ClientResources& resources;
  bool is_blocking = false;
};

}  // namespace parityd::internal
