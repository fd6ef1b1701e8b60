#pragma once

#include <cstddef>

#include "engine/devices/device.h"
#include "engine/devices/row_buffer.h"
#include "engine/field/row_kernel.h"

namespace parityd::cpu {

// The working memory of one thread, reused between tiles.
struct TileBuffers {
  size_t capacity_bytes() const {
    return plan_rows.capacity_bytes() + step_rows.capacity_bytes() + check_rows.capacity_bytes();
  }

  RowBuffer plan_rows;
  RowBuffer step_rows;
  RowBuffer check_rows;
};

// Runs `tile` on the calling thread, and completes `check` unless it is null or the tile is
// cancelled.
void RunTile(const simd::RowKernel& kernel, Tile& tile, HostCheck* check, TileBuffers& buffers);

}  // namespace parityd::cpu
