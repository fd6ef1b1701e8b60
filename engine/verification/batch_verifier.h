#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/devices/device.h"
#include "engine/planning/check_equations.h"

namespace parityd {

// The parameters and the results of one tile's verification.
struct TileVerification {
  const CheckEquations* equations = nullptr;
  // Whether a client can write the shards. If so, a mismatch is not evidence of a device fault.
  bool shared = false;
  // Runs the tile on a private copy of its shards. Also set when a mismatch made that necessary.
  // External memory has no such copy: a mismatch fails its tile, with Tile::error.
  bool rerun_on_private_copy = false;
  // Empty, or the CRC32C that each input had before it was copied to private memory. The host then
  // reads the inputs only if the device reports other CRCs.
  std::span<const uint32_t> expected_crcs;
  // Whether the caller compares `crcs` with the inputs, or with the outputs, in host memory. The
  // host then skips its own CRC pass over them. Ignored for a tile of several stripes.
  bool caller_verifies_inputs = false;
  bool caller_verifies_outputs = false;

  // The result: the CRC32C of each input and output, as the device held it. Empty for a tile of
  // several stripes.
  std::vector<uint32_t> crcs;
};

// Runs the batch and verifies the outputs and `consistent` of every tile that is not cancelled.
// DATA_LOSS means that the device gave a wrong result. Other errors come from `device` or `guard`.
absl::StatusOr<StageSeconds> RunVerifiedBatch(Device& device, std::span<Tile> batch,
                                              std::span<TileVerification> verifications,
                                              OutputWriteGuard& guard);

}  // namespace parityd
