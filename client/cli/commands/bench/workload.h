#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "parityd/client.h"

namespace parityd::cli {

// Random stripes with their parity, and m output shards for each stripe.
class Workload {
 public:
  // On a device, GetShard and GetOutput refer to a copy in host memory.
  enum class Location { kHeap, kSharedBuffer, kDeviceBuffer };

  // Also verifies that the parity reconstructs the data.
  static absl::StatusOr<std::unique_ptr<Workload>> Create(Client& client, const Code& code,
                                                          size_t shard_bytes, size_t stripe_count,
                                                          Location location);
  static size_t GetBytesPerStripe(const Code& code, size_t shard_bytes) {
    return (code.data_shards + size_t{2} * code.parity_shards) * shard_bytes;
  }

  MutableBytes GetShard(size_t stripe, size_t index) const {
    return stripes_.subspan((stripe * shard_count() + index) * shard_bytes_, shard_bytes_);
  }
  MutableBytes GetOutput(size_t stripe, size_t position) const {
    return outputs_.subspan((stripe * code_.parity_shards + position) * shard_bytes_, shard_bytes_);
  }
  // What to pass to the client for a part of GetShard or GetOutput.
  MutableBytes GetArgument(MutableBytes host_bytes) const;
  // On a device, these update the host's copy of such a part, or the device's.
  absl::Status Download(MutableBytes host_bytes) const;
  absl::Status Upload(MutableBytes host_bytes) const;
  bool is_on_device() const { return device_buffer_ != nullptr; }

  // Reads the shards `given` of each stripe, and writes to its outputs.
  StridedBatch MakeBatch(size_t first_stripe, size_t stripe_count, std::vector<uint32_t> given,
                         std::vector<uint32_t> wanted) const;

  void ComputeCrcs();
  // Requires ComputeCrcs.
  uint32_t GetCrc(size_t stripe, size_t index) const {
    return crcs_[stripe * shard_count() + index];
  }

  const Code& code() const { return code_; }
  size_t shard_bytes() const { return shard_bytes_; }
  size_t shard_count() const { return size_t{code_.data_shards} + code_.parity_shards; }

 private:
  Workload(Code code, size_t shard_bytes) : code_(std::move(code)), shard_bytes_(shard_bytes) {}

  absl::Status FillStripes(Client& client, size_t stripe_count);

  const Code code_;
  const size_t shard_bytes_;
  std::unique_ptr<SharedBuffer> shared_buffer_;
  std::unique_ptr<DeviceBuffer> device_buffer_;
  std::vector<uint8_t> heap_buffer_;
  MutableBytes stripes_;
  MutableBytes outputs_;
  std::vector<uint32_t> crcs_;
};

}  // namespace parityd::cli
