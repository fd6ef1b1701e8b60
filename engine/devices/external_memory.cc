#include "engine/devices/external_memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <utility>

namespace parityd {

absl::StatusOr<std::shared_ptr<const ExternalMemory>> ExternalMemory::Create(
    FileDescriptor file, size_t bytes, std::string device_id) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, "cannot reserve addresses for a device buffer");
  }
  return std::shared_ptr<const ExternalMemory>(new ExternalMemory(
      std::move(file), {static_cast<uint8_t*>(start), bytes}, std::move(device_id)));
}

ExternalMemory::ExternalMemory(FileDescriptor descriptor, std::span<uint8_t> reserved,
                               std::string id)
    : file(std::move(descriptor)), addresses(reserved), device_id(std::move(id)) {}

ExternalMemory::~ExternalMemory() { munmap(addresses.data(), addresses.size()); }

}  // namespace parityd
