#pragma once

#include <atomic>
#include <random>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/status_macros.h"
#include "engine/devices/cpu/cpu_device.h"

namespace parityd::testing {

// Wraps the CPU device as a device with a driver, and injects the `armed` fault into one batch.
class FaultyDevice final : public Device {
 public:
  enum class Fault { kNone, kFlipBit, kDropBatch, kSwapTiles, kFlipVerdict, kError, kHang };

  const DeviceInfo& info() const override { return info_; }
  BatchingHints batching_hints() const override {
    return {.max_concurrent_batches = 1, .batch_bytes = size_t{128} << 10};
  }
  CostModel costs() const override { return GetDefaultCpuDevice().costs(); }

  absl::StatusOr<StageSeconds> RunBatch(std::span<Tile> batch, OutputWriteGuard& guard) override {
    ++running;
    const absl::Cleanup decrement = [this] { --running; };
    const Fault fault = armed.exchange(Fault::kNone);
    if (fault == Fault::kError) return absl::InternalError("an injected error");
    if (fault == Fault::kDropBatch) return StageSeconds{};
    if (fault == Fault::kHang) hangs.wait(true);
    RETURN_IF_ERROR(guard.AllowWrites({}));
    auto seconds = GetDefaultCpuDevice().Run(batch);
    CorruptResults(fault, batch.front(), batch.back());
    guard.FinishWrites({});
    return seconds;
  }

  std::atomic<Fault> armed = Fault::kNone;
  std::atomic<int> running = 0;
  std::atomic<bool> hangs = true;  // Clear it and notify to end a hang.

 private:
  static void CorruptResults(Fault fault, Tile& tile, const Tile& other) {
    thread_local std::mt19937 random(2);
    if (fault == Fault::kFlipVerdict) tile.consistent = !tile.consistent;
    if (tile.outputs.empty() || other.outputs.empty()) return;
    uint8_t* bytes = tile.outputs.front() + tile.output_offset();
    if (fault == Fault::kFlipBit) bytes[random() % tile.bytes] ^= 1 << random() % 8;
    if (fault == Fault::kSwapTiles) {
      std::swap_ranges(bytes, bytes + std::min(tile.bytes, other.bytes),
                       other.outputs.back() + other.output_offset());
    }
  }

  DeviceInfo info_{.id = "faulty", .name = "faulty", .type = DeviceInfo::Type::kGpu};
};

}  // namespace parityd::testing
