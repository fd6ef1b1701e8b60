#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/file_descriptor.h"
#include "engine/devices/device.h"

namespace parityd {

// Zero-filled host memory that every device copies from and to directly.
struct PinnedMemory {
  // In huge pages where the kernel has them, which are faster to fault in and to copy through.
  static absl::StatusOr<PinnedMemory> CreatePrivate(size_t bytes, std::span<Device* const> devices);
  // Maps a new memfd, which `file` receives, sealed so that no client can shrink it.
  static absl::StatusOr<PinnedMemory> CreateShared(size_t bytes, std::span<Device* const> devices,
                                                   FileDescriptor& file);

  std::span<uint8_t> bytes;
  std::shared_ptr<uint8_t> mapping;
  std::vector<Device::Pin> pins;
};

}  // namespace parityd
