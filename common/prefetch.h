// Software prefetch for sequential reads of uncached memory. Hardware prefetchers stop at page
// boundaries, so throughput is higher with loads from several pages in flight.
#pragma once

#include <cstddef>
#include <cstdint>

namespace parityd {

inline constexpr size_t kCacheLineBytes = 64;
inline constexpr size_t kPageBytes = 4096;
inline constexpr size_t kPagesInFlight = 4;

// Call for each cache line read from a large buffer. Successive calls prefetch the next
// kPagesInFlight pages round-robin. A prefetch past the end of the buffer does not fault.
inline void PrefetchAfter(const uint8_t* line) {
  constexpr size_t kGroupBytes = kPagesInFlight * kPageBytes;
  const auto address = reinterpret_cast<uintptr_t>(line);
  const size_t line_index = address % kGroupBytes / kCacheLineBytes;
  const uintptr_t next_group = address / kGroupBytes * kGroupBytes + kGroupBytes;
  const uintptr_t target = next_group + line_index % kPagesInFlight * kPageBytes +
                           line_index / kPagesInFlight * kCacheLineBytes;
  __builtin_prefetch(reinterpret_cast<const void*>(target), 0, 2);
}

}  // namespace parityd
