// What a device with its own memory reports about the shards that it held.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/devices/device.h"

namespace parityd {

// The part of a tile that one pass runs. A part of several stripes covers whole shards.
struct TilePart {
  size_t offset = 0;  // In each shard.
  size_t bytes = 0;
  size_t first_stripe = 0;  // Counted from the tile's first stripe.
  size_t stripe_count = 1;
};

// `row_count` rows of `width` bytes in host memory, each `pitch` bytes after the previous one.
struct HostRange {
  size_t bytes() const { return width * row_count; }

  const uint8_t* start = nullptr;
  size_t width = 0;
  size_t row_count = 1;
  size_t pitch = 0;
  bool has_gaps = false;     // It includes bytes between shards, which their owner may change.
  bool is_external = false;  // A shard in ExternalMemory, which the host cannot read.
};

// A keyed linear hash of some columns of a shard, as little-endian symbols. The fingerprints of the
// same columns of a stripe satisfy the code's equations.
using Fingerprint = std::array<uint16_t, 8>;

struct DigestReport {
  const Tile* tile = nullptr;
  TilePart part;
  // The memory that the device reads, then the memory that it writes. For a tile of one stripe,
  // these are the shards in order. Otherwise each is a whole transfer, or its staged copy.
  // Empty if the device skipped the CRCs.
  std::vector<HostRange> ranges;
  size_t input_range_count = 0;

  // Set before AllowWrites.
  std::vector<uint32_t> crcs;             // The CRC32C of each range, as the device held it.
  std::vector<Fingerprint> fingerprints;  // Shard by shard; each shard has the same number.
  bool consistent = true;

  // Set before FinishWrites: a download of this pass may not have reached host memory.
  bool download_may_be_lost = false;
};

}  // namespace parityd
