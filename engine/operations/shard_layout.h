#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/devices/external_memory.h"

namespace parityd {

// Memory that holds shards. A hung device may access it after its job has ended.
struct ShardBuffer {
  enum class Location {
    kPrivate,       // Host memory that only the daemon can write.
    kSharedRegion,  // Host memory that a client can write at any time.
    kDevice,  // Device memory that a client can write at any time, and the host cannot access.
  };

  Location location = Location::kPrivate;
  // Keeps the memory mapped. Held while any device may read or write it.
  std::shared_ptr<const void> owner;
  // Keeps the memory from being reused. Held while any device may write it.
  std::shared_ptr<const void> lease;
  const ExternalMemory* external_memory = nullptr;  // For kDevice; `owner` keeps it alive.
};

// The addresses of a job's input shards or output shards, and the buffers that contain them. Shard
// `i` of stripe `s` starts at `shards[i] + s * stripe_stride`.
struct ShardLayout {
  // `count` shards of `shard_bytes` each, back to back from `base`.
  static ShardLayout MakeContiguous(uint8_t* base, size_t count, size_t shard_bytes,
                                    ShardBuffer buffer) {
    ShardLayout layout{.shards = std::vector<uint8_t*>(count), .buffers = {std::move(buffer)}};
    for (size_t i = 0; i < count; ++i) layout.shards[i] = base + i * shard_bytes;
    return layout;
  }

  size_t size() const { return shards.size(); }
  uint8_t* GetShard(size_t i, size_t stripe) const { return shards[i] + stripe * stripe_stride; }
  // Whether a client can write some of the shards.
  bool is_shared() const {
    return std::ranges::any_of(buffers, [](const ShardBuffer& buffer) {
      return buffer.location != ShardBuffer::Location::kPrivate;
    });
  }
  bool is_on_device() const {
    return std::ranges::contains(buffers, ShardBuffer::Location::kDevice, &ShardBuffer::location);
  }
  void ReleaseLeases() {
    for (ShardBuffer& buffer : buffers) buffer.lease.reset();
  }

  std::vector<uint8_t*> shards;
  size_t stripe_stride = 0;
  absl::InlinedVector<ShardBuffer, 1> buffers;
};

}  // namespace parityd
