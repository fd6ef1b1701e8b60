#include "client/library/shared_memory_pool.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "common/arithmetic.h"
#include "common/prefetch.h"

namespace parityd::internal {
namespace {

constexpr size_t kMaxRegionBytes = 32 * kMiB;
// Fewer bytes cost little to send through the socket.
constexpr size_t kMinBlockBytes = size_t{128} << 10;
// Also the delay after a failed allocation.
constexpr absl::Duration kMaintenanceInterval = absl::Seconds(1);

}  // namespace

SharedMemoryPool::SharedMemoryPool(size_t max_bytes, AllocateRegion allocate_region,
                                   absl::Duration idle_timeout)
    : max_bytes_(max_bytes),
      region_bytes_(std::min(max_bytes, kMaxRegionBytes)),
      allocate_region_(std::move(allocate_region)),
      idle_timeout_(idle_timeout) {}

PoolBlock SharedMemoryPool::AcquireBlock(size_t bytes) {
  if (bytes < kMinBlockBytes || bytes > region_bytes_) return nullptr;
  const std::lock_guard lock(mutex_);
  for (Segment& segment : segments_) {
    if (PoolBlock block = AcquireBlockIn(segment, bytes)) return block;
  }
  if (!maintenance_thread_.joinable()) {
    maintenance_thread_ =
        std::jthread([this](const std::stop_token& stop) { RunMaintenanceLoop(stop); });
  }
  needs_growth_ = true;
  growth_requested_.notify_one();
  return nullptr;
}

PoolBlock SharedMemoryPool::AcquireBlockIn(Segment& segment, size_t bytes) {
  size_t start = 0;
  for (const auto& [block_start, block_end] : segment.block_ends) {
    if (start + bytes <= block_start) break;
    start = RoundUp(block_end, kPageBytes);
  }
  SharedRegion& region = *segment.memory.region;
  if (start + bytes > region_bytes_ || region.invalidated) return nullptr;
  if (!segment.memory.IsConnected()) {
    region.invalidated = true;
    return nullptr;
  }
  segment.block_ends[start] = start + bytes;
  return {new PoolSlice{&region, region.bytes.subspan(start, bytes)},
          [this, &segment, start](const PoolSlice* slice) {
            delete slice;
            const std::lock_guard lock(mutex_);
            segment.block_ends.erase(start);
            segment.last_use_time = absl::Now();
          }};
}

bool SharedMemoryPool::HasRegions() const {
  const std::lock_guard lock(mutex_);
  return !segments_.empty();
}

bool SharedMemoryPool::ReleaseRegions(absl::Time idle_before) {
  std::list<Segment> released;  // Unmapping is slow, so they are destroyed after the unlock.
  const std::lock_guard lock(mutex_);
  for (auto next = segments_.begin(); next != segments_.end();) {
    const auto segment = next++;
    if (segment->block_ends.empty() &&
        (segment->memory.region->invalidated || segment->last_use_time < idle_before)) {
      released.splice(released.end(), segments_, segment);
    }
  }
  return !released.empty();
}

void SharedMemoryPool::RunMaintenanceLoop(const std::stop_token& stop) {
  const auto interval = absl::ToChronoMilliseconds(std::min(kMaintenanceInterval, idle_timeout_));
  while (!stop.stop_requested()) {
    ReleaseRegions(absl::Now() - idle_timeout_);
    std::unique_lock lock(mutex_);
    if (needs_growth_ && (segments_.size() + 1) * region_bytes_ <= max_bytes_) {
      lock.unlock();
      absl::StatusOr<MappedRegion> memory = allocate_region_(region_bytes_, stop);
      lock.lock();
      if (memory.ok()) {
        segments_.push_back({*std::move(memory), absl::Now()});
      } else {
        growth_requested_.wait_for(lock, stop, interval, [] { return false; });
      }
    }
    needs_growth_ = false;
    const auto needs_growth = [&] { return needs_growth_; };
    if (segments_.empty()) {
      growth_requested_.wait(lock, stop, needs_growth);
    } else {
      growth_requested_.wait_for(lock, stop, interval, needs_growth);
    }
  }
}

}  // namespace parityd::internal
