#include "engine/devices/opencl/memory_importer.h"

#include <dlfcn.h>
#include <fcntl.h>

#include <array>
#include <cerrno>
#include <utility>

#include "common/status_macros.h"

namespace parityd {

MemoryImporter::MemoryImporter(cl::Context context, const cl::Device& device)
    : context_(std::move(context)), device_(device) {}

absl::StatusOr<Device::Pin> MemoryImporter::Import(
    const std::shared_ptr<const ExternalMemory>& memory) {
  // Looked up at run time, because everything else needs only OpenCL 1.2.
  using CreateFunction =
      cl_mem(CL_API_CALL*)(cl_context, const cl_ulong*, cl_mem_flags, size_t, void*, cl_int*);
  constexpr char kCreateName[] = "clCreateBufferWithProperties";
  const auto create_buffer = reinterpret_cast<CreateFunction>(dlsym(RTLD_DEFAULT, kCreateName));
  if (create_buffer == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrFormat("the OpenCL loader lacks %s; expected OpenCL 3.0", kCreateName));
  }
  std::call_once(entry_points_loaded_, [&] {
    cl_platform_id platform = nullptr;
    device_.getInfo(CL_DEVICE_PLATFORM, &platform);
    for (EntryPoint* entry : {&acquire_, &release_}) {
      entry->function = reinterpret_cast<OwnershipCommand>(
          clGetExtensionFunctionAddressForPlatform(platform, entry->name));
    }
  });

  FileDescriptor file(fcntl(memory->file.get(), F_DUPFD_CLOEXEC, 0));
  if (file.get() < 0) return absl::ErrnoToStatus(errno, "cannot duplicate a descriptor");
  const std::array<cl_ulong, 3> properties = {CL_EXTERNAL_MEMORY_HANDLE_OPAQUE_FD_KHR,
                                              static_cast<cl_ulong>(file.get()), 0};
  cl_int error = CL_SUCCESS;
  cl_mem buffer = create_buffer(context_(), properties.data(), CL_MEM_READ_WRITE,
                                memory->addresses.size(), nullptr, &error);
  if (error != CL_SUCCESS) {
    return InvalidArgument(
        "cannot import the descriptor as %d bytes of GPU memory: %s", memory->addresses.size(),
        std::string(ConvertOpenClError({error, kCreateName}, memory->device_id).message()));
  }
  file.Release();  // A successful import transfers it to the driver.
  return AddBuffer(memory, cl::Buffer(buffer));
}

Device::Pin MemoryImporter::AddBuffer(const std::shared_ptr<const ExternalMemory>& memory,
                                      cl::Buffer buffer) {
  std::unique_lock lock(mutex_);
  buffers_.emplace(memory.get(), std::move(buffer));
  lock.unlock();
  return {memory->addresses.data(), [this, memory](void*) {
            std::unique_lock remove_lock(mutex_);
            const auto removed = buffers_.extract(memory.get());
            remove_lock.unlock();  // Releasing the buffer may block in the driver.
          }};
}

std::optional<MemoryImporter::BufferList> MemoryImporter::FindBuffers(
    std::span<const ExternalMemory* const> allocations) const {
  BufferList list;
  const std::lock_guard lock(mutex_);
  for (const ExternalMemory* memory : allocations) {
    const auto found = buffers_.find(memory);
    if (found == buffers_.end()) return std::nullopt;
    list.buffers.push_back(found->second);
    if (memory->file.get() >= 0) list.imported.push_back(found->second());
  }
  return list;
}

void MemoryImporter::EnqueueAcquire(const cl::CommandQueue& queue, const BufferList& list) const {
  acquire_.Enqueue(queue, list);
}

void MemoryImporter::EnqueueRelease(const cl::CommandQueue& queue, const BufferList& list) const {
  release_.Enqueue(queue, list);
}

void MemoryImporter::TryEnqueueRelease(const cl::CommandQueue& queue,
                                       const BufferList& list) const {
  if (list.imported.empty() || release_.function == nullptr) return;
  release_.function(queue(), list.imported.size(), list.imported.data(), 0, nullptr, nullptr);
}

void MemoryImporter::EntryPoint::Enqueue(const cl::CommandQueue& queue,
                                         const BufferList& list) const {
  if (list.imported.empty() || function == nullptr) return;
  const cl_int error =
      function(queue(), list.imported.size(), list.imported.data(), 0, nullptr, nullptr);
  if (error != CL_SUCCESS) throw cl::Error(error, name);
}

}  // namespace parityd
