#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/devices/device.h"
#include "engine/devices/opencl/api.h"

namespace parityd {

// The buffers of one context that stand for ExternalMemory, through cl_khr_external_memory.
// Thread-safe.
class MemoryImporter {
 public:
  // Buffers that commands use together.
  struct BufferList {
    std::vector<cl::Buffer> buffers;
    std::vector<cl_mem> imported;  // Those of `buffers` that must be acquired.
  };

  MemoryImporter(cl::Context context, const cl::Device& device);

  // INVALID_ARGUMENT if the driver rejects the descriptor or the size.
  absl::StatusOr<Device::Pin> Import(const std::shared_ptr<const ExternalMemory>& memory);
  // For a self-test: lets `buffer` stand for `memory`, which has no descriptor.
  Device::Pin AddBuffer(const std::shared_ptr<const ExternalMemory>& memory, cl::Buffer buffer);

  // Empty if any of `allocations` has no buffer.
  std::optional<BufferList> FindBuffers(std::span<const ExternalMemory* const> allocations) const;

  // Commands may use imported buffers only between these two. They throw cl::Error.
  void EnqueueAcquire(const cl::CommandQueue& queue, const BufferList& list) const;
  void EnqueueRelease(const cl::CommandQueue& queue, const BufferList& list) const;
  // EnqueueRelease for a caller that already has an error to report.
  void TryEnqueueRelease(const cl::CommandQueue& queue, const BufferList& list) const;

 private:
  using OwnershipCommand = cl_int(CL_API_CALL*)(cl_command_queue, cl_uint, const cl_mem*, cl_uint,
                                                const cl_event*, cl_event*);
  struct EntryPoint {
    void Enqueue(const cl::CommandQueue& queue, const BufferList& list) const;

    const char* name;
    OwnershipCommand function = nullptr;  // Null if the driver has none.
  };

  const cl::Context context_;
  const cl::Device device_;
  EntryPoint acquire_{"clEnqueueAcquireExternalMemObjectsKHR"};
  EntryPoint release_{"clEnqueueReleaseExternalMemObjectsKHR"};
  std::once_flag entry_points_loaded_;

  mutable std::mutex mutex_;
  std::map<const ExternalMemory*, cl::Buffer> buffers_;
};

}  // namespace parityd
