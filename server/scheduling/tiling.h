// Divides jobs into tiles. A job's columns are numbered through all of its stripes: column c is
// byte c % shard_bytes of stripe c / shard_bytes.
#pragma once

#include <cstddef>

#include "engine/devices/device.h"
#include "engine/operations/job.h"

namespace parityd {

// The number of tiles that spreads `column_count` columns evenly over `thread_count` dispatch
// threads, within the device's minimum split size.
size_t GetSplitCount(const Job& job, size_t column_count, const BatchingHints& hints,
                     size_t thread_count);

// The width of the first tile when `column_count` columns from `first_column` are divided evenly
// into at least `min_tile_count` tiles. The tile is whole stripes or a part of one stripe, and so
// must be the range, except that it may start with the end of a stripe.
size_t GetNextTileWidth(const Job& job, size_t first_column, size_t column_count,
                        const BatchingHints& hints, size_t min_tile_count);

// `column_count` comes from GetNextTileWidth.
Tile MakeTile(const Job& job, const Plan& plan, size_t first_column, size_t column_count);

}  // namespace parityd
