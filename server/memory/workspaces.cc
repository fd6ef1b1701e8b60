#include "server/memory/workspaces.h"

#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "common/status_macros.h"

namespace parityd {

absl::StatusOr<std::shared_ptr<uint8_t>> WorkspacePool::Acquire(uint64_t bytes) {
  ASSIGN_OR_RETURN(Workspace acquired, FindOrCreate(bytes));
  uint8_t* const start = acquired.memory.bytes.data();
  return std::shared_ptr<uint8_t>(start, [weak_list = std::weak_ptr(free_list_), bytes,
                                          workspace = std::move(acquired)](uint8_t*) mutable {
    const std::shared_ptr<FreeList> free_list = weak_list.lock();
    if (!free_list) return;
    workspace.release_time = absl::Now();
    const std::lock_guard lock(free_list->mutex);
    free_list->by_size.emplace(bytes, std::move(workspace));
  });
}

absl::StatusOr<WorkspacePool::Workspace> WorkspacePool::FindOrCreate(uint64_t bytes) {
  std::unique_lock lock(free_list_->mutex);
  // The newest, so that surplus workspaces expire.
  if (const auto [first, end] = free_list_->by_size.equal_range(bytes); first != end) {
    return std::move(free_list_->by_size.extract(std::prev(end)).mapped());
  }
  lock.unlock();
  ReclaimFor(bytes);
  Workspace workspace;
  ASSIGN_OR_RETURN(workspace.reservation, budget_.ReservePinned(bytes, "a progressive encode"));
  ASSIGN_OR_RETURN(workspace.memory, PinnedMemory::CreatePrivate(bytes, devices_));
  return workspace;
}

void WorkspacePool::ReclaimFor(uint64_t bytes) {
  const MemoryBudget::Stats stats = budget_.GetStats();
  if (bytes > stats.total_bytes - stats.reserved_bytes) FreeIdle(absl::InfiniteFuture());
}

void WorkspacePool::FreeIdle(absl::Time now) {
  std::vector<Workspace> idle;  // Destroyed after the lock, since unmapping is slow.
  const std::lock_guard lock(free_list_->mutex);
  for (auto next = free_list_->by_size.begin(); next != free_list_->by_size.end();) {
    const auto entry = next++;
    if (now - entry->second.release_time < absl::Milliseconds(300)) continue;
    idle.push_back(std::move(free_list_->by_size.extract(entry).mapped()));
  }
}

}  // namespace parityd
