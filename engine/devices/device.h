#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/arithmetic.h"
#include "engine/devices/external_memory.h"
#include "engine/planning/plan.h"

namespace parityd {

// Stripes [first, first + count) of a job. Each lies one stride after the previous stripe.
struct StripeRange {
  size_t first = 0;
  size_t count = 1;
  size_t input_stride = 0;
  size_t output_stride = 0;
};

// Bytes [offset, offset + bytes) of every shard of some stripes of one job. `offset` is a multiple
// of kBlockBytes, and so is `bytes` unless the tile ends its shards. Shards may have any alignment.
struct Tile {
  size_t shard_count() const { return inputs.size() + outputs.size(); }
  // The start of a shard in stripe `stripes.first + stripe`. `index` counts inputs, then outputs.
  const uint8_t* shard(size_t index, size_t stripe = 0) const {
    return index < inputs.size()
               ? inputs[index] + (stripes.first + stripe) * stripes.input_stride
               : outputs[index - inputs.size()] + (stripes.first + stripe) * stripes.output_stride;
  }
  // The distance from inputs[i], or outputs[i], to the tile's first byte of that shard.
  size_t input_offset() const { return stripes.first * stripes.input_stride + offset; }
  size_t output_offset() const { return stripes.first * stripes.output_stride + offset; }

  const Plan* plan = nullptr;
  std::span<const uint8_t* const> inputs;  // The start of each shard in the job's stripe 0.
  std::span<uint8_t* const> outputs;
  size_t offset = 0;
  size_t bytes = 0;
  bool consistent = false;  // Set by the device: whether every check row is zero.
  StripeRange stripes;      // A tile of several stripes covers whole shards.
  // Optional, cheap and thread-safe. A device may poll it, and stop early once it returns true.
  std::function<bool()> is_cancelled;
  bool cancelled = false;  // Set by the device if it stopped early: the results are invalid.

  // The imported allocations that hold some or all of the shards. The host must not access those.
  std::span<const ExternalMemory* const> external_memory;
  bool skips_crcs = false;  // The device may omit the CRCs if no shard is in host memory.
  // Set with `cancelled` if a tile with external memory failed without a device fault.
  absl::Status error;
};

struct DigestReport;  // See digest_report.h.
struct HostCheck;     // See host_check.h.

// Controls when a device writes outputs in host memory, and observes its progress. A device runs a
// batch in one or more passes, and calls these on the thread that called RunBatch. One that
// computes in host memory passes no reports. The base class allows every write.
class OutputWriteGuard {
 public:
  virtual ~OutputWriteGuard() = default;

  // The pass's uploads and kernels are queued, so host work done here overlaps them. The reports
  // have no fingerprints or CRCs yet.
  virtual void OnPassSubmitted(std::span<const DigestReport> /*reports*/) {}

  // A device writes outputs only after OK from this, and until it calls FinishWrites or returns.
  // Kernels that write external memory run between an earlier pair of these calls, without reports.
  virtual absl::Status AllowWrites(std::span<const DigestReport> /*reports*/) {
    return absl::OkStatus();
  }
  virtual void FinishWrites(std::span<const DigestReport> /*reports*/) {}

  // The check that a device which computes in host memory may complete while the tile's shards are
  // in the cache, or null. `tile` is an element of the batch.
  virtual HostCheck* GetHostCheck(const Tile& /*tile*/) { return nullptr; }
};

struct DeviceInfo {
  enum class Type { kGpu, kCpu, kOther };

  bool is_gpu() const { return type == Type::kGpu; }

  std::string id;
  std::string name;
  std::string vendor;
  Type type = Type::kCpu;
  std::string platform;
  std::string opencl_version;
  std::string driver_version;
  uint32_t compute_units = 0;
  uint64_t memory_bytes = 0;
  uint64_t max_allocation_bytes = 0;
  uint64_t local_memory_bytes = 0;
  uint64_t max_work_group_size = 0;
  std::vector<std::string> kernels;      // The kernels that passed their known-answer tests.
  bool native = false;                   // Computes on the calling thread, so no driver can hang.
  bool standby = false;                  // Used only when no other device is in service.
  uint64_t host_pool_bytes = 0;          // The open device's buffer pool, if that is in host RAM.
  std::string uuid;                      // 16 bytes, or empty. Set when the device is opened.
  std::string missing_import_extension;  // Empty if an OpenCL device supports ImportMemory.
};

// The tile and batch sizes at which a device is fastest. Sizes count input and output bytes. A
// device runs a batch of any size, in several passes if necessary.
struct BatchingHints {
  int max_concurrent_batches = 1;       // Concurrent calls of RunBatch.
  size_t batch_bytes = kMiB;            // The size of a full batch.
  size_t min_tile_width = kBlockBytes;  // Narrower tiles are slower than an oversized batch.
  // On an otherwise idle device, a job finishes sooner as concurrent tiles of at least this size
  // and width. A min_split_bytes of 0 means that splitting does not help.
  size_t min_split_bytes = 0;
  size_t min_split_width = kBlockBytes;
};

// The time spent in each stage, where the device measures it.
struct StageSeconds {
  void operator+=(const StageSeconds& other) {
    upload += other.upload;
    kernel += other.kernel;
    download += other.download;
  }

  double upload = 0;
  double kernel = 0;
  double download = 0;
};

// Runs plans. Thread-safe.
class Device {
 public:
  // Keeps host memory registered with a device until it is destroyed.
  using Pin = std::shared_ptr<void>;

  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual BatchingHints batching_hints() const = 0;
  virtual CostModel costs() const = 0;

  // Blocks until every tile has run. After an error, no output of the batch is valid.
  // RESOURCE_EXHAUSTED means that a tile is too large; any other error, that the device failed.
  // After ABORTED it may still write external memory. Either all tiles use that, or none.
  virtual absl::StatusOr<StageSeconds> RunBatch(std::span<Tile> batch, OutputWriteGuard& guard) = 0;
  absl::StatusOr<StageSeconds> Run(std::span<Tile> batch) {
    OutputWriteGuard allow_all;
    return RunBatch(batch, allow_all);
  }

  // Speeds up tiles that lie in `memory`, which is page-aligned. The pin shares ownership of the
  // memory, and must be destroyed before the device.
  virtual absl::StatusOr<Pin> PinMemory(const std::shared_ptr<uint8_t>& /*memory*/,
                                        size_t /*bytes*/) {
    return Pin();
  }

  // Lets tiles use `memory`, until the pin is destroyed, which must precede the device. An error is
  // not a device fault.
  virtual absl::StatusOr<Pin> ImportMemory(const std::shared_ptr<const ExternalMemory>& /*memory*/,
                                           const std::optional<NonceExchange>& /*nonces*/) {
    return absl::FailedPreconditionError(info().name + " cannot import memory");
  }

  // After a failure: abandons the work in flight, reinitializes the device and runs its self-test.
  virtual absl::Status Reopen() { return absl::OkStatus(); }
};

}  // namespace parityd
