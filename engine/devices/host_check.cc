#include "engine/devices/host_check.h"

#include "engine/devices/shard_checker.h"

namespace parityd {

void RunHostCheck(const Tile& tile, HostCheck& check) {
  RowBuffer buffer;
  CancellationPoller poller(tile);
  ShardChecker checker(tile, check, buffer);
  for (const TilePass& pass : SplitIntoPasses(tile, ShardChecker::kMaxPassBytes)) {
    checker.BeginPass(pass);
    checker.FinishPass(poller);
    if (poller.cancelled()) return;
  }
  check.finished = true;
}

}  // namespace parityd
