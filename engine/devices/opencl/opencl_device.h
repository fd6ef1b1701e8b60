#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/devices/device.h"
#include "engine/devices/opencl/discovery.h"
#include "kernels/sources.h"

namespace parityd {

// The multiply kernels that may work on this device, the portable one last.
std::vector<std::string> ListMultiplyKernels(const FoundDevice& found);

struct OpenClOptions {
  uint64_t memory_bytes = 0;  // The buffer pool. 0 means up to a quarter of device memory.
  std::filesystem::path cache_directory;  // For built programs. Empty disables the cache.
  bool profile = false;                   // Whether RunBatch measures its stages.
  // One of ListMultiplyKernels(), or "tensor-emulated". Empty means the fastest for each shape
  // among those that pass the known-answer test.
  std::string multiply;
  // Bounds the default pool of a device whose memory is host RAM.
  uint64_t max_default_host_pool_bytes = 384 * kMiB;
  std::function<std::string(std::string_view file)> source = [](std::string_view file) {
    return std::string(kernel::Source(file));
  };
};

class OpenClDevice : public Device {
 public:
  // Builds the kernels, allocates and touches the pools, and runs the known-answer test. That
  // does not cover the digest kernels: see RunHealthChecks.
  static absl::StatusOr<std::unique_ptr<OpenClDevice>> Open(const FoundDevice& found,
                                                            const OpenClOptions& options);

  // The reason for each multiply kernel that was rejected.
  virtual const std::vector<std::string>& rejections() const = 0;

  // Runs the tile, and then times its kernels on the data in device memory. The tile must have one
  // stripe and fit in one pass, and nothing else may be running.
  struct KernelSeconds {
    double all = 0;
    double arithmetic = 0;  // Without the gather, scatter and digest kernels.
    double check = 0;
  };
  virtual absl::StatusOr<KernelSeconds> TimeKernels(Tile& tile, int repeat_count) = 0;
};

}  // namespace parityd
