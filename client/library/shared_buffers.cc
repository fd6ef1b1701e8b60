#include "client/library/shared_buffers.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <utility>

#include "common/rpc/region_socket.h"
#include "common/status_macros.h"

namespace parityd::internal {

absl::StatusOr<FileDescriptor> ConnectToRegionSocket(const std::string& path,
                                                     absl::Duration timeout) {
  ASSIGN_OR_RETURN(FileDescriptor socket, ConnectToUnixSocket(path, SOCK_SEQPACKET));
  const timeval receive_timeout = absl::ToTimeval(timeout);
  setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &receive_timeout, sizeof(receive_timeout));
  return socket;
}

absl::Status MakeUnsharedShardsError() {
  return InvalidArgument(
      "some shards are in a device buffer and others in ordinary memory; expected those in a "
      "device buffer or in a shared buffer (AllocateShared)");
}

absl::StatusOr<MappedRegion> MappedRegion::Allocate(const std::string& socket_path, size_t bytes,
                                                    absl::Duration timeout) {
  MappedRegion memory{.region = std::make_shared<SharedRegion>()};
  ASSIGN_OR_RETURN(memory.socket, ConnectToRegionSocket(socket_path, timeout));
  ASSIGN_OR_RETURN(RegionGrant grant, RequestRegion(memory.socket, bytes));
  ASSIGN_OR_RETURN(memory.mapping, MapShared(grant.file, bytes));
  memory.region->bytes = {memory.mapping.get(), bytes};
  memory.region->token = std::move(grant.token);
  return memory;
}

// The daemon sends nothing after the grant, so any event means that it closed the socket.
bool MappedRegion::IsConnected() const {
  pollfd entry{.fd = socket.get(), .events = POLLIN};
  return poll(&entry, 1, 0) <= 0;
}

class SharedBuffers::Buffer final : public SharedBuffer {
 public:
  Buffer(std::shared_ptr<SharedBuffers> owner, MappedRegion memory)
      : owner_(std::move(owner)), memory_(std::move(memory)) {
    const std::lock_guard lock(owner_->mutex_);
    owner_->regions_by_start_[memory_.mapping.get()] = memory_.region;
  }

  ~Buffer() override {
    const std::lock_guard lock(owner_->mutex_);
    owner_->regions_by_start_.erase(memory_.mapping.get());
  }

  MutableBytes bytes() const override { return memory_.region->bytes; }

 private:
  std::shared_ptr<SharedBuffers> owner_;
  MappedRegion memory_;
};

std::unique_ptr<SharedBuffer> SharedBuffers::Register(MappedRegion memory) {
  return std::make_unique<Buffer>(shared_from_this(), std::move(memory));
}

std::shared_ptr<SharedRegion> SharedBuffers::FindOverlappingRegion(Bytes range) const {
  const std::lock_guard lock(mutex_);
  const auto entry = regions_by_start_.upper_bound(range.data() + range.size());
  if (entry == regions_by_start_.end()) return nullptr;
  const auto& [start, region] = *entry;
  return start + region->bytes.size() > range.data() ? region : nullptr;
}

absl::StatusOr<std::shared_ptr<SharedRegion>> SharedBuffers::FindRegion(Bytes range) const {
  std::shared_ptr<SharedRegion> region = FindOverlappingRegion(range);
  if (region != nullptr && region->is_on_device() && !region->Contains(range)) {
    return InvalidArgument("%d bytes at %p do not fit in the device buffer of %d bytes at %p",
                           range.size(), range.data(), region->bytes.size(), region->bytes.data());
  }
  if (region == nullptr || !region->Contains(range)) return std::shared_ptr<SharedRegion>();
  if (!region->invalidated) return region;
  return absl::FailedPreconditionError(absl::StrFormat(
      "the shared buffer at %p is invalidated because an interrupted call may still write to it; "
      "allocate another",
      region->bytes.data()));
}

bool SharedBuffers::CrossesRegionBoundary(Bytes range) const {
  const std::shared_ptr<SharedRegion> region = FindOverlappingRegion(range);
  return region != nullptr && !region->Contains(range);
}

}  // namespace parityd::internal
