#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/rpc/region_socket.h"
#include "engine/operations/shard_layout.h"
#include "server/memory/budget.h"
#include "server/memory/pinned_memory.h"
#include "server/memory/workspaces.h"
#include "server/scheduling/fair_thread_pool.h"

namespace parityd {

// Memory shared with one client. It lasts while that client or any job holds it.
struct Region {
  // Every offset from a client becomes a pointer here.
  absl::StatusOr<uint8_t*> GetAddress(uint64_t offset, uint64_t bytes) const;

  uint64_t size = 0;
  std::shared_ptr<MemoryBudget::Reservation> reservation;
  PinnedMemory memory;
  std::string token;
  // Set for a device buffer. `memory` then has its addresses and its import, and no mapping.
  std::shared_ptr<const ExternalMemory> external_memory;
};

// The only kind of buffer whose location is not kPrivate.
inline ShardBuffer MakeRegionBuffer(std::shared_ptr<const Region> region) {
  using enum ShardBuffer::Location;
  const ExternalMemory* external_memory = region->external_memory.get();
  return {.location = external_memory != nullptr ? kDevice : kSharedRegion,
          .owner = std::move(region),
          .external_memory = external_memory};
}

// Creates one region for each connection to a Unix socket, and removes it when the connection
// closes. A region counts against the budget until its pages are freed, which a client can delay by
// keeping it mapped. A device buffer is the client's own memory, and does not count. Thread-safe.
class RegionRegistry {
 public:
  RegionRegistry(std::vector<FileDescriptor> listeners, std::vector<Device*> devices,
                 MemoryBudget& budget, WorkspacePool& workspaces);
  ~RegionRegistry();

  // NOT_FOUND unless the token's owner is still connected.
  absl::StatusOr<std::shared_ptr<const Region>> Find(const std::string& token) const;
  // For outputs that a hung device may still write: later calls that name their regions get
  // NOT_FOUND.
  void RetireRegions(const ShardLayout& outputs);
  size_t GetRegionCount() const;

 private:
  struct Connection {
    FileDescriptor socket;
    std::string token;  // Empty until its request arrives.
  };

  void RunPollLoop();
  bool HandleRequest(Connection& connection);
  // Fails if no further region is allowed.
  absl::StatusOr<std::string> CreateToken();
  absl::StatusOr<RegionGrant> CreateRegion(uint64_t bytes);
  // Returns the token. The import and the reply follow on import_thread_.
  absl::StatusOr<std::string> StartImport(RegionRequest request, const FileDescriptor& socket);
  void RemoveRegion(const std::string& token);
  void ReleaseDeletedRegions();

  const std::vector<FileDescriptor> listeners_;
  const std::vector<Device*> devices_;
  MemoryBudget& budget_;
  WorkspacePool& workspaces_;
  const FileDescriptor stop_;
  const FileDescriptor file_watcher_;
  absl::flat_hash_map<int, std::shared_ptr<MemoryBudget::Reservation>>
      reservations_by_watch_;  // Only thread_ uses it.

  mutable std::mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<const Region>>
      by_token_;  // Null while importing.

  FairThreadPool import_thread_{1};
  std::jthread thread_;
};

}  // namespace parityd
