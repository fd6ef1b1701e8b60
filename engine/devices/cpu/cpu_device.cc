#include "engine/devices/cpu/cpu_device.h"

#include <unistd.h>

#include <chrono>
#include <fstream>
#include <mutex>
#include <new>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "engine/devices/cpu/tile_runner.h"
#include "engine/devices/known_answers.h"
#include "engine/field/row_kernel.h"

namespace parityd {
namespace {

// The first value of `key` in /proc/cpuinfo, whose keys depend on the architecture.
std::string ReadCpuInfo(const std::string& key, const std::string& fallback) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return fallback;
}

class CpuDevice final : public Device {
 public:
  CpuDevice(const simd::NamedKernel& kernel, const CpuOptions& options)
      : kernel_(*kernel.kernel),
        info_{.id = "cpu",
              .name = ReadCpuInfo("model name", "CPU"),
              .vendor = ReadCpuInfo("vendor_id", ""),
              .type = DeviceInfo::Type::kCpu,
              .platform = "native",
              .compute_units = static_cast<uint32_t>(options.threads),
              .memory_bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize(),
              .kernels = {kernel.name},
              .native = true,
              .standby = options.standby} {}

  const DeviceInfo& info() const override { return info_; }

  // Computing a tile's factors takes a few percent of its time at min_tile_width.
  BatchingHints batching_hints() const override {
    return {.max_concurrent_batches = static_cast<int>(info_.compute_units),
            .batch_bytes = size_t{4} << 20,
            .min_tile_width = size_t{16} << 10,
            .min_split_bytes = size_t{512} << 10,
            .min_split_width = 2048};
  }

  // See cpu_cost_bench. The ratios are similar for all kernels, and biased towards transforms,
  // which skip their empty slots.
  CostModel costs() const override { return {.butterfly = 1.5, .transform_slot = 0.25}; }

  absl::StatusOr<StageSeconds> RunBatch(std::span<Tile> batch, OutputWriteGuard& guard) override {
    RETURN_IF_ERROR(guard.AllowWrites({}));
    absl::StatusOr<StageSeconds> seconds = RunTiles(batch, guard);
    guard.FinishWrites({});
    return seconds;
  }

 private:
  // Larger buffers, which only stripes with very many shards need, are freed after each batch.
  static constexpr size_t kMaxRetainedBytes = 6 * kMiB;

  absl::StatusOr<StageSeconds> RunTiles(std::span<Tile> batch, OutputWriteGuard& guard) {
    try {
      const auto start = std::chrono::steady_clock::now();
      cpu::TileBuffers buffers = AcquireBuffers();
      for (Tile& tile : batch) cpu::RunTile(kernel_, tile, guard.GetHostCheck(tile), buffers);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      const std::lock_guard lock(mutex_);
      if (buffers.capacity_bytes() <= kMaxRetainedBytes)
        free_buffers_.push_back(std::move(buffers));
      return StageSeconds{.kernel = elapsed.count()};
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("the CPU device could not allocate working memory");
    }
  }

  cpu::TileBuffers AcquireBuffers() {
    const std::lock_guard lock(mutex_);
    if (free_buffers_.empty()) return {};
    cpu::TileBuffers buffers = std::move(free_buffers_.back());
    free_buffers_.pop_back();
    return buffers;
  }

  const simd::RowKernel& kernel_;
  const DeviceInfo info_;
  std::mutex mutex_;
  std::vector<cpu::TileBuffers> free_buffers_;
};

}  // namespace

std::vector<std::string> ListCpuKernelNames() {
  std::vector<std::string> names;
  for (const simd::NamedKernel& kernel : simd::ListSupportedKernels()) names.push_back(kernel.name);
  return names;
}

absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(const CpuOptions& options) {
  if (options.threads < 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("CPU device thread count is %d; expected at least 1", options.threads));
  }
  absl::Status status = absl::InvalidArgumentError(
      absl::StrFormat("CPU kernel is '%s'; expected one of: %s", options.kernel,
                      absl::StrJoin(ListCpuKernelNames(), ", ")));
  for (const simd::NamedKernel& kernel : simd::ListSupportedKernels()) {
    if (!options.kernel.empty() && options.kernel != kernel.name) continue;
    std::unique_ptr<Device> device = std::make_unique<CpuDevice>(kernel, options);
    status = CheckKnownAnswers(*device);
    if (status.ok()) return device;
  }
  return status;
}

Device& GetDefaultCpuDevice() {
  static Device* const device = OpenCpuDevice({}).value().release();
  return *device;
}

}  // namespace parityd
