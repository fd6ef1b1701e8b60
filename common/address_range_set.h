#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"

namespace parityd {

// The address ranges of a request's input and output shards.
class AddressRangeSet {
 public:
  void AddInput(std::span<const uint8_t> shard) { Add(shard, false); }
  void AddOutput(std::span<const uint8_t> shard) { Add(shard, true); }
  void Add(const AddressRangeSet& other) { ranges_.append_range(other.ranges_); }

  // INVALID_ARGUMENT if an output overlaps any other shard.
  absl::Status CheckNoOutputOverlap();

 private:
  struct Range {
    uintptr_t begin;
    uintptr_t end;
    bool is_output;
  };

  void Add(std::span<const uint8_t> shard, bool is_output);

  std::vector<Range> ranges_;
};

}  // namespace parityd
