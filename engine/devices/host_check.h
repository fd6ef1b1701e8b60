// Evaluates check equations and CRCs on a tile's shards in host memory.
#pragma once

#include <cstdint>
#include <span>

#include "engine/devices/device.h"
#include "engine/planning/plan.h"

namespace parityd {

// The parameters and the results of one tile's check.
struct HostCheck {
  // The members of CheckEquations. Their input rows are the shards as Tile::shard counts them, and
  // their steps add disjoint ranges of these to all check rows.
  const Plan* result_equations = nullptr;
  const Plan* spare_equations = nullptr;
  // Empty, or receives the CRC32C of each input and output. Empty if the tile has several stripes.
  std::span<uint32_t> crcs;

  bool finished = false;  // Whether `crcs` and the following members are set.
  bool results_satisfied = false;
  bool spares_satisfied = false;
};

// Reads the shards of every stripe of `tile` and sets the results in `check`. Leaves
// `check.finished` false only if the tile is cancelled.
void RunHostCheck(const Tile& tile, HostCheck& check);

}  // namespace parityd
