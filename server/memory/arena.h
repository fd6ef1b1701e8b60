#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

namespace parityd {

// Allocates ranges of one block of memory. Not thread-safe.
class Arena {
 public:
  explicit Arena(std::span<uint8_t> memory) : free_ranges_{{memory.data(), memory.size()}} {}

  // Null if no free range has `bytes`.
  uint8_t* Allocate(size_t bytes);
  // Takes any part of an allocation.
  void Free(uint8_t* start, size_t bytes);

 private:
  std::map<uint8_t*, size_t> free_ranges_;
};

}  // namespace parityd
