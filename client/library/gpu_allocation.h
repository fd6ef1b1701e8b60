#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/library/cuda_driver.h"
#include "common/file_descriptor.h"
#include "parityd/client.h"

namespace parityd::internal {

// An exportable, mapped allocation of CUDA's virtual memory API. Thread-safe. No method changes the
// calling thread's current context.
class GpuAllocation {
 public:
  // Zero-filled, and rounded up to the driver's granularity.
  static absl::StatusOr<std::unique_ptr<GpuAllocation>> Create(size_t bytes, int ordinal);
  // For memory that the caller has mapped, and later unmaps.
  static absl::StatusOr<std::unique_ptr<GpuAllocation>> FromMapping(MutableBytes mapping);
  GpuAllocation(const GpuAllocation&) = delete;
  ~GpuAllocation();

  MutableBytes bytes() const { return {reinterpret_cast<uint8_t*>(address_), size_}; }
  const std::string& gpu_uuid() const { return gpu_uuid_; }
  absl::StatusOr<FileDescriptor> Export() const;

  // Both have finished when they return.
  absl::Status Upload(size_t offset, Bytes source) const;
  absl::Status Download(size_t offset, MutableBytes destination) const;

 private:
  explicit GpuAllocation(const cuda::Driver& driver) : driver_(driver) {}

  absl::Status RetainContext(int ordinal);
  // Runs `work` in the GPU's primary context, and waits for that before and after.
  absl::Status RunSynchronized(absl::FunctionRef<absl::Status()> work) const;

  const cuda::Driver& driver_;
  int device_ = 0;
  void* context_ = nullptr;
  std::string gpu_uuid_;
  std::optional<cuda::Handle> handle_;
  cuda::Address address_ = 0;
  size_t size_ = 0;
  bool owns_addresses_ = false;
  bool owns_mapping_ = false;
};

}  // namespace parityd::internal
