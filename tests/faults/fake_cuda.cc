// A libcuda.so.1 with one GPU, for the calls of client/library/cuda_driver.h. As with a real one,
// the host cannot dereference its addresses, and copies need a current context.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <system_error>

#include "tests/faults/fake_gpu.h"

namespace parityd::testing {
namespace {

enum Result {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidDevice = 101,
  kInvalidContext = 201
};

constexpr size_t kGranularity = size_t{2} << 20;
constexpr size_t kTotalBytes = size_t{64} << 30;

// The leading members of CUmemAllocationProp.
struct Properties {
  int type;
  int handle_types;
  int location_type;
  int ordinal;
};

// A handle is a descriptor of the memfd, and each mapping holds another.
struct Mapping {
  size_t bytes;
  int file;
  bool is_accessible = false;
};

std::mutex mutex;
std::map<uint64_t, Mapping> mappings;  // By address.
thread_local int context_depth = 0;

int Duplicate(uint64_t file) { return fcntl(static_cast<int>(file), F_DUPFD_CLOEXEC, 0); }

// Calls `access(file, offset)`, which returns whether it succeeded.
template <typename Access>
Result AccessRange(uint64_t address, size_t bytes, Access access) {
  const std::lock_guard lock(mutex);
  auto entry = mappings.upper_bound(address);
  if (entry == mappings.begin()) return kInvalidValue;
  const auto& [start, mapping] = *--entry;
  return mapping.is_accessible && address + bytes <= start + mapping.bytes &&
                 access(mapping.file, static_cast<off_t>(address - start))
             ? kSuccess
             : kInvalidValue;
}

Result CheckContext() { return context_depth > 0 ? kSuccess : kInvalidContext; }

}  // namespace

extern "C" {

Result cuInit(unsigned) { return kSuccess; }

Result cuGetErrorName(Result result, const char** name) {
  *name = result == kOutOfMemory ? "CUDA_ERROR_OUT_OF_MEMORY" : nullptr;
  return *name != nullptr ? kSuccess : kInvalidValue;
}

Result cuDeviceGet(int* device, int ordinal) {
  *device = 0;
  return ordinal == 0 ? kSuccess : kInvalidDevice;
}

Result cuDeviceGetUuid_v2(char* uuid, int) {
  std::ranges::copy(kFakeGpuUuid, uuid);
  return kSuccess;
}

Result cuDevicePrimaryCtxRetain(void** context, int) {
  *context = &mappings;
  return kSuccess;
}

Result cuDevicePrimaryCtxRelease_v2(int) { return kSuccess; }

Result cuCtxPushCurrent_v2(void*) {
  ++context_depth;
  return kSuccess;
}

Result cuCtxPopCurrent_v2(void**) { return context_depth-- > 0 ? kSuccess : kInvalidContext; }

Result cuCtxSynchronize() { return CheckContext(); }

Result cuMemGetAllocationGranularity(size_t* granularity, const Properties*, int) {
  *granularity = kGranularity;
  return kSuccess;
}

Result cuMemCreate(uint64_t* handle, size_t bytes, const Properties*, uint64_t) {
  if (bytes % kGranularity != 0) return kInvalidValue;
  if (bytes > kTotalBytes) return kOutOfMemory;
  const int file = memfd_create(kFakeGpuMemoryName, MFD_CLOEXEC);
  *handle = file;
  return ftruncate(file, static_cast<off_t>(bytes)) == 0 ? kSuccess : kOutOfMemory;
}

Result cuMemRetainAllocationHandle(uint64_t* handle, void* address) {
  return AccessRange(reinterpret_cast<uint64_t>(address), 1, [&](int file, off_t) {
    *handle = Duplicate(file);
    return true;
  });
}

Result cuMemGetAllocationPropertiesFromHandle(Properties* properties, uint64_t) {
  *properties = {1, 1, 1, 0};
  return kSuccess;
}

Result cuMemRelease(uint64_t handle) {
  return close(static_cast<int>(handle)) == 0 ? kSuccess : kInvalidValue;
}

Result cuMemExportToShareableHandle(int* file, uint64_t handle, int, uint64_t) {
  *file = Duplicate(handle);
  return kSuccess;
}

Result cuMemAddressReserve(uint64_t* address, size_t bytes, size_t, uint64_t, uint64_t) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  *address = reinterpret_cast<uint64_t>(start);
  return start != MAP_FAILED ? kSuccess : kOutOfMemory;
}

Result cuMemAddressFree(uint64_t address, size_t bytes) {
  return munmap(reinterpret_cast<void*>(address), bytes) == 0 ? kSuccess : kInvalidValue;
}

Result cuMemMap(uint64_t address, size_t bytes, size_t, uint64_t handle, uint64_t) {
  const std::lock_guard lock(mutex);
  mappings[address] = {bytes, Duplicate(handle)};
  return kSuccess;
}

Result cuMemUnmap(uint64_t address, size_t) {
  const std::lock_guard lock(mutex);
  const auto entry = mappings.extract(address);
  return entry && close(entry.mapped().file) == 0 ? kSuccess : kInvalidValue;
}

Result cuMemSetAccess(uint64_t address, size_t, const void*, size_t) {
  const std::lock_guard lock(mutex);
  mappings.at(address).is_accessible = true;
  return kSuccess;
}

// Only zeros, which need no pages.
Result cuMemsetD8_v2(uint64_t address, uint8_t value, size_t bytes) {
  return AccessRange(address, bytes, [&](int file, off_t offset) {
    return value == 0 && fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                                   static_cast<off_t>(bytes)) == 0;
  });
}

Result cuMemcpyHtoD_v2(uint64_t address, const void* source, size_t bytes) {
  if (context_depth == 0) return kInvalidContext;
  return AccessRange(address, bytes, [&](int file, off_t offset) {
    return pwrite(file, source, bytes, offset) == static_cast<ssize_t>(bytes);
  });
}

Result cuMemcpyDtoH_v2(void* destination, uint64_t address, size_t bytes) {
  if (context_depth == 0) return kInvalidContext;
  return AccessRange(address, bytes, [&](int file, off_t offset) {
    return pread(file, destination, bytes, offset) == static_cast<ssize_t>(bytes);
  });
}

// Counts the allocations of which this process has a descriptor, imports included.
Result cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = *total_bytes = kTotalBytes;
  std::set<ino_t> counted;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    struct stat file{};
    if (std::filesystem::read_symlink(entry, ignored).string().contains(kFakeGpuMemoryName) &&
        stat(entry.path().c_str(), &file) == 0 && counted.insert(file.st_ino).second) {
      *free_bytes -= file.st_size;
    }
  }
  return CheckContext();
}

}  // extern "C"

}  // namespace parityd::testing
