// The part of CUDA's driver API that device buffers need. It is loaded at run time and declared
// here, so that building needs no CUDA toolkit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace parityd::internal::cuda {

using Result = int;
using Address = uint64_t;  // CUdeviceptr
using Handle = uint64_t;   // CUmemGenericAllocationHandle

inline constexpr int kPinnedAllocation = 1;      // CU_MEM_ALLOCATION_TYPE_PINNED
inline constexpr int kFileDescriptorHandle = 1;  // CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
inline constexpr int kDeviceLocation = 1;        // CU_MEM_LOCATION_TYPE_DEVICE
inline constexpr int kReadWriteAccess = 3;       // CU_MEM_ACCESS_FLAGS_PROT_READWRITE
inline constexpr int kMinimumGranularity = 0;    // CU_MEM_ALLOC_GRANULARITY_MINIMUM
inline constexpr Result kOutOfMemory = 2;        // CUDA_ERROR_OUT_OF_MEMORY

// CUmemLocation
struct Location {
  int type = kDeviceLocation;
  int ordinal = 0;
};

// CUmemAllocationProp
struct AllocationProperties {
  int type = kPinnedAllocation;
  int handle_types = kFileDescriptorHandle;
  Location location;
  void* win32_metadata = nullptr;
  std::array<uint8_t, 8> flags{};
};

// CUmemAccessDesc
struct Access {
  Location location;
  int flags = kReadWriteAccess;
};

// Null, and an error in `status`, if `library` lacks the symbol.
void* FindSymbol(void* library, const char* name, absl::Status& status);
// RESOURCE_EXHAUSTED if the GPU is out of memory, and FAILED_PRECONDITION for other errors.
absl::Status ConvertResult(void* library, const char* function_name, Result result);

// An entry point, by the versioned name that cuda.h maps its documented name to.
template <typename... Parameters>
class Function {
 public:
  Function(void* library, absl::Status& status, const char* name)
      : library_(library),
        name_(name),
        function_(reinterpret_cast<Result (*)(Parameters...)>(FindSymbol(library, name, status))) {}

  absl::Status operator()(Parameters... arguments) const {
    return ConvertResult(library_, name_, function_(arguments...));
  }

 private:
  void* library_;
  const char* name_;
  Result (*function_)(Parameters...);
};

struct Driver {
  // Loads and initializes libcuda.so.1, which is never unloaded. Thread-safe.
  static absl::StatusOr<const Driver*> Load();

  void* library;
  absl::Status status;

  Function<unsigned> initialize{library, status, "cuInit"};
  Function<int*, int> get_device{library, status, "cuDeviceGet"};
  Function<char*, int> get_uuid{library, status, "cuDeviceGetUuid_v2"};
  Function<void**, int> retain_context{library, status, "cuDevicePrimaryCtxRetain"};
  Function<int> release_context{library, status, "cuDevicePrimaryCtxRelease_v2"};
  Function<void*> push_context{library, status, "cuCtxPushCurrent_v2"};
  Function<void**> pop_context{library, status, "cuCtxPopCurrent_v2"};
  Function<> synchronize{library, status, "cuCtxSynchronize"};
  Function<size_t*, const AllocationProperties*, int> get_granularity{
      library, status, "cuMemGetAllocationGranularity"};
  Function<Handle*, size_t, const AllocationProperties*, uint64_t> create{library, status,
                                                                          "cuMemCreate"};
  Function<Handle*, void*> retain_handle{library, status, "cuMemRetainAllocationHandle"};
  Function<AllocationProperties*, Handle> get_properties{library, status,
                                                         "cuMemGetAllocationPropertiesFromHandle"};
  Function<Handle> release_handle{library, status, "cuMemRelease"};
  Function<void*, Handle, int, uint64_t> export_handle{library, status,
                                                       "cuMemExportToShareableHandle"};
  Function<Address*, size_t, size_t, Address, uint64_t> reserve_addresses{library, status,
                                                                          "cuMemAddressReserve"};
  Function<Address, size_t> free_addresses{library, status, "cuMemAddressFree"};
  Function<Address, size_t, size_t, Handle, uint64_t> map{library, status, "cuMemMap"};
  Function<Address, size_t> unmap{library, status, "cuMemUnmap"};
  Function<Address, size_t, const Access*, size_t> set_access{library, status, "cuMemSetAccess"};
  Function<Address, uint8_t, size_t> fill{library, status, "cuMemsetD8_v2"};
  Function<Address, const void*, size_t> upload{library, status, "cuMemcpyHtoD_v2"};
  Function<void*, Address, size_t> download{library, status, "cuMemcpyDtoH_v2"};
};

}  // namespace parityd::internal::cuda
