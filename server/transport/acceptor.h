#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/file_descriptor.h"
#include "server/memory/budget.h"

namespace parityd {

// Accepts connections and assigns each to the first class with capacity, or closes it. gRPC 1.51
// can limit neither their number nor their memory, and stops accepting permanently if it once runs
// out of descriptors.
class Acceptor {
 public:
  struct Listener {
    FileDescriptor socket;
    bool is_unix = false;
  };
  struct ConnectionLimit {
    size_t max_count = 0;
    uint64_t bytes_per_connection = 0;  // Reserved from the budget.
    std::function<void(FileDescriptor socket, const Listener& listener)> adopt;
  };

  Acceptor(std::vector<Listener> listeners, std::vector<ConnectionLimit> limits,
           MemoryBudget& budget);
  ~Acceptor();

 private:
  struct TrackedConnection {
    ino_t inode = 0;
    MemoryBudget::Reservation memory;
  };
  struct ConnectionTable {
    ConnectionLimit limit;
    absl::flat_hash_map<int, TrackedConnection> by_descriptor;
    absl::Time last_scan_time = absl::InfinitePast();
  };

  void RunAcceptLoop();
  void AdmitConnection(FileDescriptor socket, const Listener& listener);
  bool TryAddConnection(ConnectionTable& table, const FileDescriptor& socket);
  static void RemoveClosedConnections(ConnectionTable& table,
                                      absl::Duration interval_per_connection);

  const std::vector<Listener> listeners_;
  std::vector<ConnectionTable> tables_;
  MemoryBudget& budget_;
  const FileDescriptor stop_;
  std::jthread thread_;
};

}  // namespace parityd
