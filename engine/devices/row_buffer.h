#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "common/prefetch.h"

namespace parityd {

// Evenly spaced rows.
struct RowArray {
  uint8_t* operator[](size_t row) const { return first + row * stride; }

  uint8_t* first = nullptr;
  size_t stride = 0;
};

// Working memory that is reused, to avoid page faults.
class RowBuffer {
 public:
  // Returns uninitialized rows, valid until the next call. `row_bytes` is a multiple of
  // kCacheLineBytes.
  RowArray AllocateRows(size_t row_count, size_t row_bytes) {
    // An odd line count distributes the rows over all cache sets.
    const size_t lines_per_row = row_bytes / kCacheLineBytes | 1;
    if (row_count * lines_per_row > line_count_) {
      lines_ = std::make_unique_for_overwrite<CacheLine[]>(row_count * lines_per_row);
      line_count_ = row_count * lines_per_row;
    }
    return {reinterpret_cast<uint8_t*>(lines_.get()), lines_per_row * kCacheLineBytes};
  }

  size_t capacity_bytes() const { return line_count_ * kCacheLineBytes; }

 private:
  struct alignas(kCacheLineBytes) CacheLine {
    uint8_t bytes[kCacheLineBytes];
  };

  std::unique_ptr<CacheLine[]> lines_;
  size_t line_count_ = 0;
};

// `bytes` is at least 1.
inline bool IsZeroRow(const uint8_t* row, size_t bytes) {
  return row[0] == 0 && std::memcmp(row, row + 1, bytes - 1) == 0;
}

}  // namespace parityd
