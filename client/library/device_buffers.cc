// Client::AllocateDeviceBuffer and Client::RegisterDeviceBuffer.
#include <sys/random.h>

#include <array>
#include <cerrno>
#include <utility>

#include "client/library/client_resources.h"
#include "client/library/gpu_allocation.h"
#include "common/rpc/region_socket.h"
#include "common/status_macros.h"

namespace parityd {
namespace internal {
namespace {

class RegisteredDeviceBuffer final : public DeviceBuffer {
 public:
  RegisteredDeviceBuffer(std::shared_ptr<const GpuAllocation> allocation,
                         std::unique_ptr<SharedBuffer> registration)
      : allocation_(std::move(allocation)), registration_(std::move(registration)) {}

  MutableBytes bytes() const override { return registration_->bytes(); }

  absl::Status CopyFromHost(size_t offset, Bytes source) override {
    RETURN_IF_ERROR(CheckRange(offset, source.size()));
    return allocation_->Upload(offset, source);
  }

  absl::Status CopyToHost(size_t offset, MutableBytes destination) const override {
    RETURN_IF_ERROR(CheckRange(offset, destination.size()));
    return allocation_->Download(offset, destination);
  }

 private:
  absl::Status CheckRange(size_t offset, size_t size) const {
    if (offset <= bytes().size() && size <= bytes().size() - offset) return absl::OkStatus();
    return InvalidArgument("%d bytes at offset %d do not fit in a device buffer of %d bytes", size,
                           offset, bytes().size());
  }

  const std::shared_ptr<const GpuAllocation> allocation_;
  const std::unique_ptr<SharedBuffer> registration_;
};

// Returns the token. No vendor promises that OpenCL can import CUDA's memory, so each side must see
// a nonce that the other wrote. It is at the end, where a wrong size shows too.
absl::StatusOr<std::string> RequestImport(const FileDescriptor& socket,
                                          const GpuAllocation& allocation) {
  const size_t nonce_offset = allocation.bytes().size() - kNonceBytes;
  std::array<uint8_t, kNonceBytes> original{};
  std::array<uint8_t, kNonceBytes> nonce{};
  if (getentropy(nonce.data(), nonce.size()) != 0) return absl::ErrnoToStatus(errno, "getentropy");
  RegionRequest request{
      allocation.bytes().size(), allocation.gpu_uuid(), {nonce.begin(), nonce.end()}};
  ASSIGN_OR_RETURN(request.file, allocation.Export());
  RETURN_IF_ERROR(allocation.Download(nonce_offset, original));
  RETURN_IF_ERROR(allocation.Upload(nonce_offset, nonce));

  const absl::StatusOr<RegionGrant> grant = RequestRegion(socket, request);
  absl::Status status = grant.status();
  status.Update(allocation.Download(nonce_offset, nonce));
  status.Update(allocation.Upload(nonce_offset, original));
  RETURN_IF_ERROR(status);
  if (grant->token == std::string(nonce.begin(), nonce.end())) return grant->token;
  return absl::FailedPreconditionError(
      "the daemon's write to the imported memory is not visible to CUDA; its OpenCL driver does "
      "not share device buffers");
}

// The buffer has the first `bytes` of `allocation`.
absl::StatusOr<std::unique_ptr<DeviceBuffer>> RegisterAllocation(
    ClientResources& resources, const std::string& socket_path,
    std::shared_ptr<const GpuAllocation> allocation, size_t bytes) {
  MappedRegion memory{.region = std::make_shared<SharedRegion>()};
  ASSIGN_OR_RETURN(memory.socket, ConnectToRegionSocket(socket_path, absl::Minutes(2)));
  ASSIGN_OR_RETURN(memory.region->token, RequestImport(memory.socket, *allocation));
  memory.region->bytes = allocation->bytes().first(bytes);
  memory.region->gpu_allocation = allocation.get();
  memory.mapping = {allocation, allocation->bytes().data()};
  return std::make_unique<RegisteredDeviceBuffer>(std::move(allocation),
                                                  resources.buffers->Register(std::move(memory)));
}

}  // namespace
}  // namespace internal

absl::StatusOr<std::unique_ptr<DeviceBuffer>> Client::AllocateDeviceBuffer(size_t bytes, int gpu) {
  ASSIGN_OR_RETURN(const std::string socket_path, state_->GetRegionSocketPath());
  ASSIGN_OR_RETURN(auto allocation, internal::GpuAllocation::Create(bytes, gpu));
  return internal::RegisterAllocation(*state_, socket_path, std::move(allocation), bytes);
}

absl::StatusOr<std::unique_ptr<DeviceBuffer>> Client::RegisterDeviceBuffer(
    MutableBytes allocation) {
  ASSIGN_OR_RETURN(const std::string socket_path, state_->GetRegionSocketPath());
  if (state_->buffers->FindOverlappingRegion(allocation) != nullptr) {
    return InvalidArgument("allocation at %p overlaps a buffer of this client; expected new memory",
                           allocation.data());
  }
  ASSIGN_OR_RETURN(auto retained, internal::GpuAllocation::FromMapping(allocation));
  return internal::RegisterAllocation(*state_, socket_path, std::move(retained), allocation.size());
}

}  // namespace parityd
