#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "client/library/worker_pool.h"

namespace parityd::internal {

// One pass over shard bytes, which runs on several threads if it is long enough.
class ParallelPass {
 public:
  enum class Kind { kRead, kCopy };
  using ProcessRange = std::function<void(size_t first, size_t end)>;

  // `process` is called, possibly concurrently, on disjoint ranges that cover [0, item_count).
  void Add(Kind kind, size_t item_count, size_t item_bytes, const ProcessRange& process);

  // `done` runs before this returns if the pass is short, and otherwise on a thread of `workers`.
  void Start(WorkerPool& workers, std::function<void()> done) &&;
  void RunAndWait(WorkerPool& workers) &&;

 private:
  struct Step {
    ProcessRange process;
    size_t first;
    size_t end;
  };

  std::vector<Step> steps_;
  size_t cost_ = 0;  // In bytes read.
};

}  // namespace parityd::internal
