#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/field/field.h"
#include "engine/planning/cancellation.h"

namespace parityd {

// target ^= source. The ranges do not overlap.
void XorBytes(const uint8_t* source, uint8_t* target, size_t bytes);

// Maps each shard to one symbol with the same linear function, chosen at random by `seed`, so the
// result is a codeword if the shards are. A null shard is all zeros. A non-zero shard maps to zero
// with probability at most about 1/8, and almost never if only one 64-byte block is non-zero.
absl::StatusOr<std::vector<uint16_t>> FoldShards(const Field& field,
                                                 std::span<const uint8_t* const> shards,
                                                 size_t shard_bytes, uint64_t seed,
                                                 CancellationThrottle& throttle);

}  // namespace parityd
