#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/file_descriptor.h"
#include "parityd/client.h"

namespace parityd::internal {

class GpuAllocation;

struct SharedRegion {
  // If so, the host must not access `bytes`.
  bool is_on_device() const { return gpu_allocation != nullptr; }
  bool Contains(Bytes range) const {
    return range.data() >= bytes.data() &&
           range.data() + range.size() <= bytes.data() + bytes.size();
  }

  MutableBytes bytes;
  std::string token;
  // The daemon may still write to the region, or no longer has it.
  std::atomic<bool> invalidated = false;
  const GpuAllocation* gpu_allocation = nullptr;
};

// `timeout` applies to the reply.
absl::StatusOr<FileDescriptor> ConnectToRegionSocket(const std::string& path,
                                                     absl::Duration timeout);

// For an operation that has shards both in device buffers and in ordinary memory.
absl::Status MakeUnsharedShardsError();

// Owns a region, which the daemon keeps for as long as `socket` is open.
struct MappedRegion {
  static absl::StatusOr<MappedRegion> Allocate(const std::string& socket_path, size_t bytes,
                                               absl::Duration timeout);

  // False once the daemon has exited.
  bool IsConnected() const;

  FileDescriptor socket;
  std::shared_ptr<uint8_t> mapping;
  std::shared_ptr<SharedRegion> region;
};

// The caller's shared buffers, by address. Thread-safe.
class SharedBuffers : public std::enable_shared_from_this<SharedBuffers> {
 public:
  std::unique_ptr<SharedBuffer> Register(MappedRegion memory);

  // The region that contains all of `range`, or null. FAILED_PRECONDITION if it is invalidated.
  // INVALID_ARGUMENT if only a part of `range` is in a device buffer.
  absl::StatusOr<std::shared_ptr<SharedRegion>> FindRegion(Bytes range) const;
  // Whether `range` overlaps a region that does not contain it.
  bool CrossesRegionBoundary(Bytes range) const;
  // The last region that overlaps `range`, or null.
  std::shared_ptr<SharedRegion> FindOverlappingRegion(Bytes range) const;

 private:
  class Buffer;

  mutable std::mutex mutex_;
  std::map<const uint8_t*, std::shared_ptr<SharedRegion>, std::greater<>> regions_by_start_;
};

}  // namespace parityd::internal
