#include "server/memory/pinned_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <utility>

#include "common/rpc/region_socket.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

PinnedMemory PinOnDevices(std::shared_ptr<uint8_t> mapping, size_t bytes,
                          std::span<Device* const> devices) {
  PinnedMemory memory{{mapping.get(), bytes}, std::move(mapping)};
  for (Device* device : devices) {
    // A driver may cap the size of what it pins. Tiles then go through its staging, more slowly.
    if (auto pin = device->PinMemory(memory.mapping, bytes); pin.ok()) {
      memory.pins.push_back(*std::move(pin));
    }
  }
  return memory;
}

}  // namespace

absl::StatusOr<PinnedMemory> PinnedMemory::CreatePrivate(size_t bytes,
                                                         std::span<Device* const> devices) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot allocate staging memory");
  madvise(start, bytes, MADV_HUGEPAGE);
  madvise(start, bytes, MADV_POPULATE_WRITE);
  return PinOnDevices(
      {static_cast<uint8_t*>(start), [bytes](uint8_t* mapped) { munmap(mapped, bytes); }}, bytes,
      devices);
}

absl::StatusOr<PinnedMemory> PinnedMemory::CreateShared(size_t bytes,
                                                        std::span<Device* const> devices,
                                                        FileDescriptor& file) {
  file = FileDescriptor(memfd_create("parityd", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (file.get() < 0 || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "cannot create shared memory");
  }
  ASSIGN_OR_RETURN(auto mapping, MapShared(file, bytes));
  return PinOnDevices(std::move(mapping), bytes, devices);
}

}  // namespace parityd
