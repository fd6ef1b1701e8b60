// The shapes at which isal-vandermonde8 is MDS. The daemon locates errors only at these, and
// parityctl encodes the others only with --force.
#pragma once

#include <algorithm>
#include <cstdint>

namespace parityd {

inline constexpr char kIsalVandermondeName[] = "isal-vandermonde8";

// Whether every square submatrix of the m x k generator is invertible, given k + m <= 256.
constexpr bool IsIsalVandermondeMds(uint64_t k, uint64_t m) {
  const auto [smaller, larger] = std::minmax(k, m);
  return smaller <= 3 || (smaller == 4 && larger <= 21) || larger == 5;
}

}  // namespace parityd
