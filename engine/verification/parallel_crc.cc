#include "engine/verification/parallel_crc.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "absl/functional/function_ref.h"
#include "common/arithmetic.h"
#include "common/crc32c.h"
#include "common/host_resources.h"
#include "common/prefetch.h"

namespace parityd {
namespace {

constexpr size_t kChunkBytes = size_t{256} << 10;
// Waking a thread takes about as long as the CRC of this many chunks.
constexpr size_t kChunksPerThread = 2;
// This many cores saturate the memory bandwidth that transfers leave.
constexpr int kMaxCrcThreads = 16;

// Runs parallel loops on their calling threads, and on helper threads while cores are free.
class ParallelLoopPool {
 public:
  explicit ParallelLoopPool(int thread_count) : thread_count_(thread_count) {
    for (int i = 1; i < thread_count; ++i) std::thread([this] { RunHelper(); }).detach();
  }

  void Run(size_t iteration_count, size_t helper_count, absl::FunctionRef<void(size_t)> body) {
    Loop loop{body, iteration_count, helper_count};
    std::unique_lock lock(mutex_);
    loops_.push_back(&loop);
    RunIterations(loop, lock);
    lock.unlock();
    // Each helper has at most one iteration left, which ends sooner than a thread wakes.
    while (loop.active_helper_count > 0) std::this_thread::yield();
  }

 private:
  struct Loop {
    absl::FunctionRef<void(size_t)> body;
    size_t iteration_count;
    size_t requested_helper_count;
    std::atomic<size_t> next_iteration = 0;
    std::atomic<int> active_helper_count = 0;
  };

  bool NeedsHelper() const { return !loops_.empty() && running_count_ < thread_count_; }

  void RunHelper() {
    std::unique_lock lock(mutex_);
    for (;;) {
      helper_needed_.wait(lock, [&] { return NeedsHelper(); });
      Loop& loop = *loops_.front();
      if (--loop.requested_helper_count == 0) loops_.pop_front();
      ++loop.active_helper_count;
      RunIterations(loop, lock);
      --loop.active_helper_count;
    }
  }

  // Each thread wakes two more, so that the caller does not pay for every wake-up.
  void RunIterations(Loop& loop, std::unique_lock<std::mutex>& lock) {
    ++running_count_;
    const size_t wake_count =
        NeedsHelper() ? std::min<size_t>(2, loops_.front()->requested_helper_count) : 0;
    lock.unlock();
    for (size_t i = 0; i < wake_count; ++i) helper_needed_.notify_one();
    for (size_t i = 0; (i = loop.next_iteration++) < loop.iteration_count;) loop.body(i);
    lock.lock();
    --running_count_;
    std::erase(loops_, &loop);
  }

  const int thread_count_;
  std::mutex mutex_;
  std::condition_variable helper_needed_;
  std::deque<Loop*> loops_;  // Those that still request helpers.
  int running_count_ = 0;    // Callers and helpers.
};

// Crc32c prefetches only within a long row. For a short one, this prefetches a later row.
uint32_t ExtendCrcByRow(uint32_t crc, std::span<const uint8_t> row, uintptr_t later_row) {
  constexpr size_t kLongRowBytes = size_t{64} << 10;
  constexpr size_t kStepBytes = 1024;
  if (row.size() >= kLongRowBytes) return Crc32c(row, crc);
  for (size_t done = 0; done < row.size(); done += kStepBytes) {
    const auto step = row.subspan(done, std::min(kStepBytes, row.size() - done));
    for (size_t line = 0; line < step.size(); line += kCacheLineBytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(later_row + done + line), 0, 2);
    }
    crc = Crc32c(step, crc);
  }
  return crc;
}

// The contribution of bytes [begin, end) of the first range to its CRC.
uint32_t ComputeSliceCrc(std::span<const HostRange> ranges, size_t begin, size_t end) {
  const HostRange& range = ranges.front();
  const size_t rows_ahead = kPageBytes / range.width + 1;
  const auto prefetch_start =
      range.row_count > 1
          ? reinterpret_cast<uintptr_t>(range.start) + rows_ahead * range.pitch
          : reinterpret_cast<uintptr_t>(ranges[std::min(rows_ahead, ranges.size() - 1)].start);
  uint32_t crc = 0;
  for (size_t row = begin / range.width, column = begin % range.width; begin < end; ++row) {
    const size_t offset = row * range.pitch + column;
    const size_t bytes = std::min(range.width - column, end - begin);
    crc = ExtendCrcByRow(crc, {range.start + offset, bytes}, prefetch_start + offset);
    begin += bytes;
    column = 0;
  }
  return end == range.bytes() ? crc : CrcShift(static_cast<int64_t>(range.bytes() - end))(crc);
}

}  // namespace

std::vector<uint32_t> ComputeCrcsInParallel(std::span<const HostRange> ranges) {
  // Chunks divide the concatenation of all ranges evenly.
  std::vector<size_t> starts(ranges.size() + 1);
  for (size_t i = 0; i < ranges.size(); ++i) {
    starts[i + 1] = starts[i] + (ranges[i].is_external ? 0 : ranges[i].bytes());
  }
  std::vector<uint32_t> crcs(ranges.size());
  const auto add_bytes = [&](size_t begin, size_t end) {
    size_t i = std::ranges::upper_bound(starts, begin) - starts.begin() - 1;
    for (; i < ranges.size() && starts[i] < end; ++i) {
      if (ranges[i].is_external) continue;
      const uint32_t crc =
          ComputeSliceCrc(ranges.subspan(i), std::max(begin, starts[i]) - starts[i],
                          std::min(end, starts[i + 1]) - starts[i]);
      if (starts[i] >= begin && starts[i + 1] <= end) {
        crcs[i] = crc;
      } else {
        std::atomic_ref(crcs[i]).fetch_xor(crc, std::memory_order_relaxed);
      }
    }
  };
  const size_t chunk_count = DivideUp(starts.back(), kChunkBytes);
  if (chunk_count < 2 * kChunksPerThread) {
    add_bytes(0, starts.back());
    return crcs;
  }
  // Never destroyed: a thread that hung in a driver may return and use it during exit.
  static auto& pool = *new ParallelLoopPool(std::min(GetUsableCpuCount(), kMaxCrcThreads));
  pool.Run(chunk_count, chunk_count / kChunksPerThread - 1,
           [&](size_t chunk) { add_bytes(chunk * kChunkBytes, (chunk + 1) * kChunkBytes); });
  return crcs;
}

}  // namespace parityd
