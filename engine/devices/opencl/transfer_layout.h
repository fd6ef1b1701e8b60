#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/devices/digest_report.h"
#include "engine/devices/opencl/pinned_ranges.h"

namespace parityd {

// One upload or download: `row_count` rows of `width` bytes, contiguous on the device.
struct Transfer {
  bool operator==(const Transfer&) const = default;
  size_t bytes() const { return width * row_count; }

  uint8_t* host = nullptr;
  size_t device_offset = 0;
  size_t width = 0;
  size_t row_count = 1;
  size_t host_pitch = 0;  // Only if there are several rows.
};

// Splits each transfer of more than `max_bytes` into parts of about equal size.
std::vector<Transfer> SplitTransfers(std::span<const Transfer> transfers, size_t max_bytes);

// The same `width` bytes of some shards in `stripe_count` evenly spaced stripes.
struct ShardGrid {
  std::span<const uint8_t* const> shards;
  size_t offset = 0;  // From shards[i] to its first byte in the first stripe.
  size_t width = 0;
  size_t stripe_count = 1;
  size_t stripe_stride = 0;
  bool allows_gaps = true;  // Whether an upload may include bytes between the shards.
};

// ShardGrid grouped into runs: host ranges that each take one transfer.
struct ShardRuns {
  struct Run {
    HostRange range;
    size_t device_stride = 0;  // From one stripe to the next.
    size_t device_offset = 0;  // Set by AddRuns.
  };
  struct Shard {
    size_t run = 0;
    size_t offset = 0;  // In the run's first stripe.
  };

  std::vector<Run> runs;
  std::vector<Shard> shards;
  const uint8_t* pinned_range_end = nullptr;  // Null unless one pinned range contains every run.
};

// Lays out a device's input buffer or output buffer so that few transfers fill or empty it. Calls
// no OpenCL function.
//
// The buffer begins with a mirror of `staging`, pinned memory through which the host copies small
// or unpinned shards. The others are transferred directly, evenly spaced shards together. An upload
// may include the gap between two shards of one pinned range if that saves time. A download never
// does.
class TransferLayout {
 public:
  enum class Direction { kUpload, kDownload };

  TransferLayout(Direction direction, std::span<uint8_t> staging, size_t buffer_bytes,
                 const PinnedRanges& pinned);

  void Clear();

  // Whether AddShards has the capacity for `shard_count` shards of `total_bytes` in all.
  bool HasCapacity(size_t shard_count, size_t total_bytes) const;
  // Assigns a buffer offset to bytes [offset, offset + width) of each shard.
  void AddShards(std::span<const uint8_t* const> shards, size_t offset, size_t width,
                 std::span<uint32_t> device_offsets);

  ShardRuns FindRuns(const ShardGrid& strided) const;
  // Whether AddRuns has the capacity for `runs`, and then AddShards for these further shards.
  bool HasCapacity(const ShardRuns& runs, size_t shard_count, size_t total_bytes) const;
  // Sets each run's `device_offset`. The `range` of a staged run becomes its copy in the staging.
  void AddRuns(ShardRuns& runs);

  // Half of the staging is reserved for metadata. Returns the offset of `bytes` of it.
  uint32_t AllocateMetadata(size_t bytes);
  size_t free_metadata_bytes() const;
  template <typename T>
  std::span<T> GetStagedArray(uint32_t offset, size_t count) const {
    return {reinterpret_cast<T*>(staging_.data() + offset), count};
  }

  Transfer staged_transfer() const { return {staging_.data(), 0, staged_bytes_}; }
  std::span<const Transfer> direct_transfers() const { return direct_transfers_; }
  std::vector<Transfer> GetAllTransfers() const;
  // After the staged download: copies the staged outputs to their shards.
  void CopyStagedOutputs() const;

 private:
  size_t free_staged_shard_bytes() const { return staging_.size() / 2 - staged_shard_bytes_; }
  size_t GetDirectEnd(size_t shard_count, size_t total_bytes) const;
  bool PrefersStaging(size_t bytes, const uint8_t* pinned_range_end) const;
  // Both return the transfer's device offset.
  uint32_t AddDirect(Transfer transfer, const uint8_t* pinned_range_end);
  uint32_t AddStaged(Transfer transfer);

  Direction direction_;
  std::span<uint8_t> staging_;
  size_t buffer_bytes_;
  const PinnedRanges& pinned_;

  size_t staged_bytes_ = 0;
  size_t staged_shard_bytes_ = 0;  // The part of staged_bytes_ that is not metadata.
  size_t direct_end_ = 0;
  const uint8_t* last_pinned_range_end_ = nullptr;
  std::vector<Transfer> direct_transfers_;
  std::vector<Transfer> staged_outputs_;
};

}  // namespace parityd
