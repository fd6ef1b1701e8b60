#pragma once

#include <cstdint>

namespace parityd {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;

constexpr uint64_t DivideUp(uint64_t value, uint64_t divisor) {
  return value / divisor + (value % divisor == 0 ? 0 : 1);
}

constexpr uint64_t RoundUp(uint64_t value, uint64_t multiple) {
  return DivideUp(value, multiple) * multiple;
}

}  // namespace parityd
