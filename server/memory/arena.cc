#include "server/memory/arena.h"

#include <algorithm>
#include <iterator>

namespace parityd {

// First fit, so that a lightly loaded daemon stays in the processor's caches.
uint8_t* Arena::Allocate(size_t bytes) {
  const auto range =
      std::ranges::find_if(free_ranges_, [&](const auto& free) { return free.second >= bytes; });
  if (range == free_ranges_.end()) return nullptr;
  const auto [start, size] = *range;
  free_ranges_.erase(range);
  if (size > bytes) free_ranges_.emplace(start + bytes, size - bytes);
  return start;
}

void Arena::Free(uint8_t* start, size_t bytes) {
  if (const auto following = free_ranges_.extract(start + bytes)) bytes += following.mapped();
  if (const auto next = free_ranges_.upper_bound(start); next != free_ranges_.begin()) {
    auto& [previous, previous_bytes] = *std::prev(next);
    if (previous + previous_bytes == start) {
      previous_bytes += bytes;
      return;
    }
  }
  free_ranges_.emplace(start, bytes);
}

}  // namespace parityd
