#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "absl/time/time.h"
#include "server/memory/budget.h"
#include "server/memory/pinned_memory.h"

namespace parityd {

// Pinned memory for progressive encodes. Mapping and pinning take longer than a small encode, so a
// released workspace is cached briefly. Thread-safe.
class WorkspacePool {
 public:
  WorkspacePool(MemoryBudget& budget, std::span<Device* const> devices)
      : budget_(budget), devices_(devices) {}

  // The memory may hold an earlier call's bytes. Errors are those of MemoryBudget::ReservePinned.
  absl::StatusOr<std::shared_ptr<uint8_t>> Acquire(uint64_t bytes);

  // Frees all cached workspaces, unless the budget has `bytes` free without that.
  void ReclaimFor(uint64_t bytes);

  // Frees the workspaces that have been idle for 300 ms. Call it periodically.
  void FreeIdle(absl::Time now);

 private:
  struct Workspace {
    std::shared_ptr<MemoryBudget::Reservation> reservation;
    PinnedMemory memory;
    absl::Time release_time;
  };
  // A hung device may hold a workspace for longer than the pool lives.
  struct FreeList {
    std::mutex mutex;
    std::multimap<uint64_t, Workspace> by_size;
  };

  absl::StatusOr<Workspace> FindOrCreate(uint64_t bytes);

  MemoryBudget& budget_;
  const std::span<Device* const> devices_;
  const std::shared_ptr<FreeList> free_list_ = std::make_shared<FreeList>();
};

}  // namespace parityd
