// The "import" behavior of faulty_opencl.h: cl_khr_external_memory_opaque_fd for memfds.
#include "tests/faults/fake_import.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

#include "tests/faults/faulty_opencl.h"

namespace parityd::testing {
namespace {

struct Import {
  int file;
  void* mapping;
  size_t bytes;
  bool is_acquired = false;
};

struct ImportTable {
  std::mutex mutex;
  std::map<cl_mem, Import> by_buffer;
};
ImportTable& imports = *new ImportTable;  // Hung threads outlive main.

void DestroyImport(cl_mem buffer, void* /*data*/) {
  const std::lock_guard lock(imports.mutex);
  const Import destroyed = imports.by_buffer.extract(buffer).mapped();
  if (destroyed.is_acquired) {
    std::fputs("an imported buffer was destroyed while acquired; expected a release\n", stderr);
    std::abort();
  }
  munmap(destroyed.mapping, destroyed.bytes);
  close(destroyed.file);
}

template <bool kAcquires>
cl_int EnqueueOwnershipChange(cl_command_queue queue, cl_uint count, const cl_mem* buffers,
                              cl_uint wait_count, const cl_event* wait_list, cl_event* done) {
  std::unique_lock lock(imports.mutex);
  for (cl_uint i = 0; i < count; ++i) {
    const auto found = imports.by_buffer.find(buffers[i]);
    if (found == imports.by_buffer.end()) return CL_INVALID_MEM_OBJECT;
    if (std::exchange(found->second.is_acquired, kAcquires) == kAcquires)
      return CL_INVALID_OPERATION;
  }
  lock.unlock();
  return clEnqueueMarkerWithWaitList(queue, wait_count, wait_list, done);
}

}  // namespace

bool IsUnacquiredImport(cl_mem buffer) {
  const std::lock_guard lock(imports.mutex);
  const auto found = imports.by_buffer.find(buffer);
  return found != imports.by_buffer.end() && !found->second.is_acquired;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cl_mem clCreateBufferWithProperties(cl_context context, const cl_ulong* properties,
                                    cl_mem_flags flags, size_t bytes, void* host, cl_int* status) {
  if (!IsEnabled("import")) {
    return reinterpret_cast<decltype(&clCreateBufferWithProperties)>(
        dlsym(RTLD_NEXT, "clCreateBufferWithProperties"))(context, properties, flags, bytes, host,
                                                          status);
  }
  const int file = static_cast<int>(properties[1]);
  struct stat information{};
  *status = CL_INVALID_VALUE;
  if (properties[0] != CL_EXTERNAL_MEMORY_HANDLE_OPAQUE_FD_KHR || properties[2] != 0 ||
      IsEnabled("full") || fstat(file, &information) != 0 ||
      std::cmp_less(information.st_size, bytes)) {
    return nullptr;
  }
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       IsEnabled("snapshot") ? MAP_PRIVATE : MAP_SHARED, file, 0);
  if (mapping == MAP_FAILED) return nullptr;
  cl_mem buffer = clCreateBuffer(context, flags | CL_MEM_USE_HOST_PTR, bytes, mapping, status);
  if (buffer == nullptr) {
    munmap(mapping, bytes);
    return nullptr;
  }
  clSetMemObjectDestructorCallback(buffer, DestroyImport, nullptr);
  const std::lock_guard lock(imports.mutex);
  imports.by_buffer[buffer] = {file, mapping, bytes};
  return buffer;
}

void* clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char* name) {
  using namespace std::string_view_literals;
  if (name == "clEnqueueAcquireExternalMemObjectsKHR"sv && IsEnabled("import")) {
    return reinterpret_cast<void*>(&EnqueueOwnershipChange<true>);
  }
  if (name == "clEnqueueReleaseExternalMemObjectsKHR"sv && IsEnabled("import")) {
    return reinterpret_cast<void*>(&EnqueueOwnershipChange<false>);
  }
  return reinterpret_cast<decltype(&clGetExtensionFunctionAddressForPlatform)>(
      dlsym(RTLD_NEXT, "clGetExtensionFunctionAddressForPlatform"))(platform, name);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace parityd::testing
