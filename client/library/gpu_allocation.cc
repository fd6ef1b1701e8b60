#include "client/library/gpu_allocation.h"

#include "common/arithmetic.h"
#include "common/rpc/region_socket.h"
#include "common/status_macros.h"

namespace parityd::internal {

absl::StatusOr<std::unique_ptr<GpuAllocation>> GpuAllocation::Create(size_t bytes, int ordinal) {
  constexpr size_t kMaxBytes = size_t{1} << 48;
  if (bytes == 0 || bytes > kMaxBytes) {
    return InvalidArgument("device buffer size is %d; expected 1 to %d bytes", bytes, kMaxBytes);
  }
  ASSIGN_OR_RETURN(const cuda::Driver* driver, cuda::Driver::Load());
  std::unique_ptr<GpuAllocation> self(new GpuAllocation(*driver));
  RETURN_IF_ERROR(self->RetainContext(ordinal));
  RETURN_IF_ERROR(self->RunSynchronized([&]() -> absl::Status {
    const cuda::AllocationProperties properties{.location = {.ordinal = ordinal}};
    const cuda::Access access{properties.location};
    size_t granularity = 0;
    RETURN_IF_ERROR(driver->get_granularity(&granularity, &properties, cuda::kMinimumGranularity));
    const size_t size = self->size_ = RoundUp(bytes, granularity);
    cuda::Handle handle = 0;
    RETURN_IF_ERROR(driver->create(&handle, size, &properties, 0));
    self->handle_ = handle;
    RETURN_IF_ERROR(driver->reserve_addresses(&self->address_, size, 0, 0, 0));
    self->owns_addresses_ = true;
    RETURN_IF_ERROR(driver->map(self->address_, size, 0, handle, 0));
    self->owns_mapping_ = true;
    RETURN_IF_ERROR(driver->set_access(self->address_, size, &access, 1));
    return driver->fill(self->address_, 0, size);
  }));
  return self;
}

absl::StatusOr<std::unique_ptr<GpuAllocation>> GpuAllocation::FromMapping(MutableBytes mapping) {
  ASSIGN_OR_RETURN(const cuda::Driver* driver, cuda::Driver::Load());
  std::unique_ptr<GpuAllocation> self(new GpuAllocation(*driver));
  self->address_ = reinterpret_cast<cuda::Address>(mapping.data());
  self->size_ = mapping.size();
  cuda::Handle handle = 0;
  cuda::AllocationProperties properties{.handle_types = 0};
  if (driver->retain_handle(&handle, mapping.data()).ok()) {
    self->handle_ = handle;
    RETURN_IF_ERROR(driver->get_properties(&properties, handle));
  }
  if ((properties.handle_types & cuda::kFileDescriptorHandle) == 0 ||
      properties.location.type != cuda::kDeviceLocation || mapping.size() < kNonceBytes) {
    return InvalidArgument(
        "allocation is %d bytes at %p; expected mapped GPU memory from cuMemCreate with "
        "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR",
        mapping.size(), mapping.data());
  }
  RETURN_IF_ERROR(self->RetainContext(properties.location.ordinal));
  return self;
}

// The driver frees the memory once the daemon has released its import too.
GpuAllocation::~GpuAllocation() {
  const bool has_context = context_ != nullptr && driver_.push_context(context_).ok();
  if (owns_mapping_) {
    driver_.synchronize().IgnoreError();  // As in cudaFree, the caller's kernels may still use it.
    driver_.unmap(address_, size_).IgnoreError();
  }
  if (owns_addresses_) driver_.free_addresses(address_, size_).IgnoreError();
  if (handle_) driver_.release_handle(*handle_).IgnoreError();
  void* popped = nullptr;
  if (has_context) driver_.pop_context(&popped).IgnoreError();
  if (context_ != nullptr) driver_.release_context(device_).IgnoreError();
}

absl::Status GpuAllocation::RetainContext(int ordinal) {
  if (!driver_.get_device(&device_, ordinal).ok()) {
    return InvalidArgument("gpu is %d; expected the ordinal of a visible CUDA device", ordinal);
  }
  gpu_uuid_.resize(kUuidBytes);
  RETURN_IF_ERROR(driver_.get_uuid(gpu_uuid_.data(), device_));
  void* context = nullptr;
  RETURN_IF_ERROR(driver_.retain_context(&context, device_));
  context_ = context;
  return absl::OkStatus();
}

absl::Status GpuAllocation::RunSynchronized(absl::FunctionRef<absl::Status()> work) const {
  RETURN_IF_ERROR(driver_.push_context(context_));
  absl::Status status = driver_.synchronize();
  if (status.ok()) status = work();
  if (status.ok()) status = driver_.synchronize();
  void* popped = nullptr;
  status.Update(driver_.pop_context(&popped));
  return status;
}

absl::StatusOr<FileDescriptor> GpuAllocation::Export() const {
  int file = -1;
  const absl::Status status = RunSynchronized(
      [&] { return driver_.export_handle(&file, *handle_, cuda::kFileDescriptorHandle, 0); });
  FileDescriptor descriptor(file);
  RETURN_IF_ERROR(status);
  return descriptor;
}

absl::Status GpuAllocation::Upload(size_t offset, Bytes source) const {
  if (source.empty()) return absl::OkStatus();
  return RunSynchronized(
      [&] { return driver_.upload(address_ + offset, source.data(), source.size()); });
}

absl::Status GpuAllocation::Download(size_t offset, MutableBytes destination) const {
  if (destination.empty()) return absl::OkStatus();
  return RunSynchronized(
      [&] { return driver_.download(destination.data(), address_ + offset, destination.size()); });
}

}  // namespace parityd::internal
