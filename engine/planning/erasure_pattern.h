#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace parityd {

using Indexes = std::vector<uint32_t>;

// Returns first, first + 1, ..., first + count - 1.
Indexes MakeIndexRange(uint32_t first, size_t count);

// A request's shards by role. Data shards are generator columns and parity shards are generator
// rows, both numbered from 0.
struct ErasurePattern {
  ErasurePattern(uint32_t k, std::span<const uint32_t> input_indexes,
                 std::span<const uint32_t> output_indexes);

  Indexes input_data;
  Indexes input_parity;
  Indexes lost_data;  // All data that is not an input. Ends with `output_data`.
  Indexes output_data;
  Indexes output_parity;
};

}  // namespace parityd
