#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/time/time.h"
#include "client/library/shared_buffers.h"

namespace parityd::internal {

// A range of the pool's memory. False if it is empty.
struct PoolSlice {
  explicit operator bool() const { return region != nullptr; }
  size_t region_offset() const { return bytes.data() - region->bytes.data(); }
  PoolSlice GetSubslice(size_t offset, size_t size) const {
    return size == 0 ? PoolSlice() : PoolSlice{region, bytes.subspan(offset, size)};
  }

  SharedRegion* region = nullptr;
  MutableBytes bytes;
};

// Returns its memory to the pool when released. If the daemon may still access the memory, first
// set `region->invalidated`: the pool then never reuses any of that region.
using PoolBlock = std::shared_ptr<const PoolSlice>;

// Shared memory through which the client copies ordinary buffers. It consists of regions of equal
// size, which a background thread allocates on demand and frees when they are idle, invalidated or
// lost with their daemon. Thread-safe; it must outlive its blocks.
class SharedMemoryPool {
 public:
  using AllocateRegion =
      std::function<absl::StatusOr<MappedRegion>(size_t bytes, const std::stop_token&)>;

  SharedMemoryPool(size_t max_bytes, AllocateRegion allocate_region,
                   absl::Duration idle_timeout = absl::Seconds(10));

  // Never waits. Returns null if `bytes` is too small to be worth a block, or if the pool has no
  // free capacity now; the caller then uses gRPC messages.
  PoolBlock AcquireBlock(size_t bytes);
  // Frees the regions that have no block in use, and returns whether there were any.
  bool ReleaseUnusedRegions() { return ReleaseRegions(absl::InfiniteFuture()); }

  bool HasRegions() const;
  // 0 if the pool is disabled.
  size_t max_block_bytes() const { return region_bytes_; }

 private:
  struct Segment {
    MappedRegion memory;
    absl::Time last_use_time;
    std::map<size_t, size_t> block_ends;  // By start offset.
  };

  PoolBlock AcquireBlockIn(Segment& segment, size_t bytes);
  // Frees regions without blocks that are invalidated or were last used before `idle_before`.
  bool ReleaseRegions(absl::Time idle_before);
  void RunMaintenanceLoop(const std::stop_token& stop);

  const size_t max_bytes_;
  const size_t region_bytes_;
  const AllocateRegion allocate_region_;
  const absl::Duration idle_timeout_;

  mutable std::mutex mutex_;
  std::condition_variable_any growth_requested_;
  bool needs_growth_ = false;
  std::list<Segment> segments_;
  std::jthread maintenance_thread_;
};

}  // namespace parityd::internal
