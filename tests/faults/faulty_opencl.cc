// The transfer at offset 0 of a buffer holds the pass's tasks or digests. No bit of that upload is
// flipped: with wrong tasks, PoCL would overwrite the test's own memory.
#include "tests/faults/faulty_opencl.h"

#include <CL/cl_ext.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/faults/fake_gpu.h"
#include "tests/faults/fake_import.h"

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace parityd::testing {
namespace {

using enum OpenClFault;

constexpr cl_ulong kSmallAllocationLimit = 128 << 20;

struct State {
  std::mutex mutex;
  std::condition_variable hangs_released;
  OpenClFault pending_fault = kNone;
  int skip_count = 0;
  uint64_t release_count = 0;
  std::vector<cl_event> blocking_events;
  std::map<cl_kernel, cl_mem> work_buffers;
  std::mt19937 random{1};
  std::atomic<size_t> host_pointer_buffer_count = 0;
};
State& state = *new State;  // Hung threads outlive main.

bool TakeFault(OpenClFault fault) {
  const std::lock_guard lock(state.mutex);
  if (state.pending_fault != fault || state.skip_count-- > 0) return false;
  if (fault != kFlipEveryOutputDownload) state.pending_fault = kNone;
  return true;
}

size_t DrawBelow(size_t limit) {
  const std::lock_guard lock(state.mutex);
  return state.random() % limit;
}

bool ShouldReject(bool is_launch = false) {
  if (IsEnabled("hang") || (is_launch && TakeFault(kHangCall))) {
    std::unique_lock lock(state.mutex);
    state.hangs_released.wait(
        lock, [before = state.release_count] { return state.release_count > before; });
  }
  return IsEnabled("error") || TakeFault(kRejectCommand);
}

// Blocks every later command of the queue.
void BlockQueue(cl_command_queue queue) {
  cl_context context = nullptr;
  clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), static_cast<void*>(&context),
                        nullptr);
  cl_event event = clCreateUserEvent(context, nullptr);
  clEnqueueBarrierWithWaitList(queue, 1, &event, nullptr);
  const std::lock_guard lock(state.mutex);
  state.blocking_events.push_back(event);
}

// Enqueues a transfer with rows of `width` bytes, with the pending fault if any.
// `enqueue(host_column, device_column, width, blocking, event)` enqueues some columns of each row.
template <typename Host, typename Enqueue>
cl_int EnqueueFaultyTransfer(cl_command_queue queue, cl_mem buffer, size_t offset, Host* host,
                             size_t width, cl_bool blocking, cl_uint wait_count,
                             const cl_event* wait_list, cl_event* done, Enqueue enqueue) {
  constexpr bool kIsUpload = std::is_const_v<Host>;
  if (ShouldReject()) return CL_OUT_OF_RESOURCES;
  const auto* bytes = static_cast<const uint8_t*>(host);
  const auto overwrite = [&](size_t column, const uint8_t* value, size_t size, cl_event* event) {
    return clEnqueueFillBuffer(queue, buffer, value, size, offset + column, size, 0, nullptr,
                               event);
  };
  if (kIsUpload && offset == 0) {
    if (TakeFault(kDropTableUpload)) {
      return clEnqueueMarkerWithWaitList(queue, wait_count, wait_list, done);
    }
    if (!TakeFault(kSwapShardOffsets)) return enqueue(0, 0, width, blocking, done);
    enqueue(0, 0, width, blocking, nullptr);
    overwrite(0, bytes + 4, 4, nullptr);
    return overwrite(4, bytes, 4, done);
  }
  if (!kIsUpload && offset > 0 && TakeFault(kHangDownload)) BlockQueue(queue);
  if (TakeFault(kDropTransfer))
    return clEnqueueMarkerWithWaitList(queue, wait_count, wait_list, done);
  if (TakeFault(kSwapHalves)) {
    enqueue(0, width - width / 2, width / 2, blocking, nullptr);
    return enqueue(width / 2, 0, width - width / 2, blocking, done);
  }
  if (kIsUpload && TakeFault(kFlipUpload)) {
    const size_t column = DrawBelow(width);
    const uint8_t flipped = bytes[column] ^ 1 << DrawBelow(8);
    enqueue(0, 0, width, blocking, nullptr);
    return overwrite(column, &flipped, 1, done);
  }
  if (!kIsUpload &&
      (TakeFault(kFlipDownload) || (offset > 0 && TakeFault(kFlipEveryOutputDownload)))) {
    const cl_int status = enqueue(0, 0, width, CL_TRUE, done);
    const_cast<uint8_t*>(bytes)[DrawBelow(width)] ^= 1 << DrawBelow(8);
    return status;
  }
  return enqueue(0, 0, width, blocking, done);
}

template <typename Real, typename Byte>
cl_int EnqueueLinear(Real real, cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                     size_t offset, size_t bytes, Byte* host, cl_uint wait_count,
                     const cl_event* wait_list, cl_event* done) {
  return EnqueueFaultyTransfer(
      queue, buffer, offset, host, bytes, blocking, wait_count, wait_list, done,
      [&](size_t host_column, size_t column, size_t width, cl_bool blocks, cl_event* event) {
        return real(queue, buffer, blocks, offset + column, width, host + host_column, wait_count,
                    wait_list, event);
      });
}

template <typename Real, typename Host>
cl_int EnqueueRectangle(Real real, cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                        const size_t* origin, const size_t* region, size_t pitch, size_t host_pitch,
                        Host* host, cl_uint wait_count, const cl_event* wait_list, cl_event* done) {
  return EnqueueFaultyTransfer(
      queue, buffer, origin[0], host, region[0], blocking, wait_count, wait_list, done,
      [&](size_t host_column, size_t column, size_t width, cl_bool blocks, cl_event* event) {
        const size_t device_origin[3] = {origin[0] + column, 0, 0};
        const size_t host_origin[3] = {host_column, 0, 0};
        const size_t part[3] = {width, region[1], 1};
        return real(queue, buffer, blocks, device_origin, host_origin, part, pitch, 0, host_pitch,
                    0, host, wait_count, wait_list, event);
      });
}

template <typename T>
cl_int ReturnInfo(const T& result, void* value, size_t* size) {
  if (value != nullptr) std::memcpy(value, &result, sizeof(result));
  if (size != nullptr) *size = sizeof(result);
  return CL_SUCCESS;
}

}  // namespace

bool IsEnabled(const char* word) {
  const char* path = std::getenv("PARITYD_FAULTS");
  if (path == nullptr) return false;
  std::ifstream file(path);
  return std::count(std::istream_iterator<std::string>(file), {}, word) > 0;
}

void InjectFault(OpenClFault fault, int skip_count) {
  const std::lock_guard lock(state.mutex);
  state.pending_fault = fault;
  state.skip_count = skip_count;
}

bool IsFaultPending() {
  const std::lock_guard lock(state.mutex);
  return state.pending_fault != kNone;
}

void ReleaseHungCalls() {
  const std::lock_guard lock(state.mutex);
  for (cl_event event : std::exchange(state.blocking_events, {})) {
    clSetUserEventStatus(event, CL_COMPLETE);
    clReleaseEvent(event);
  }
  ++state.release_count;
  state.hangs_released.notify_all();
}

size_t GetHostPointerBufferCount() { return state.host_pointer_buffer_count; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                            size_t bytes, const void* host, cl_uint wait_count,
                            const cl_event* wait_list, cl_event* done) {
  return EnqueueLinear(REAL(clEnqueueWriteBuffer), queue, buffer, blocking, offset, bytes,
                       static_cast<const uint8_t*>(host), wait_count, wait_list, done);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t bytes, void* host, cl_uint wait_count, const cl_event* wait_list,
                           cl_event* done) {
  return EnqueueLinear(REAL(clEnqueueReadBuffer), queue, buffer, blocking, offset, bytes,
                       static_cast<uint8_t*>(host), wait_count, wait_list, done);
}

cl_int clEnqueueWriteBufferRect(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                const size_t* origin, const size_t*, const size_t* region,
                                size_t pitch, size_t, size_t host_pitch, size_t, const void* host,
                                cl_uint wait_count, const cl_event* wait_list, cl_event* done) {
  return EnqueueRectangle(REAL(clEnqueueWriteBufferRect), queue, buffer, blocking, origin, region,
                          pitch, host_pitch, host, wait_count, wait_list, done);
}

cl_int clEnqueueReadBufferRect(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                               const size_t* origin, const size_t*, const size_t* region,
                               size_t pitch, size_t, size_t host_pitch, size_t, void* host,
                               cl_uint wait_count, const cl_event* wait_list, cl_event* done) {
  return EnqueueRectangle(REAL(clEnqueueReadBufferRect), queue, buffer, blocking, origin, region,
                          pitch, host_pitch, host, wait_count, wait_list, done);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t bytes, const void* value) {
  if (index == 1 && bytes == sizeof(cl_mem) && value != nullptr) {
    const std::lock_guard lock(state.mutex);
    state.work_buffers[kernel] = *static_cast<const cl_mem*>(value);
  }
  if (bytes == sizeof(cl_mem) && value != nullptr &&
      IsUnacquiredImport(*static_cast<const cl_mem*>(value))) {
    return CL_INVALID_MEM_OBJECT;
  }
  return REAL(clSetKernelArg)(kernel, index, bytes, value);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                              const size_t* offset, const size_t* global, const size_t* local,
                              cl_uint wait_count, const cl_event* wait_list, cl_event* done) {
  if (ShouldReject(/*is_launch=*/true)) return CL_OUT_OF_RESOURCES;
  if (TakeFault(kDropLaunch))
    return clEnqueueMarkerWithWaitList(queue, wait_count, wait_list, done);
  if (TakeFault(kHangKernel)) BlockQueue(queue);
  if (IsEnabled("crash")) clSetKernelArg(kernel, 0, sizeof(cl_mem), nullptr);
  if (TakeFault(kFlipOnDevice)) {
    const uint8_t noise = DrawBelow(256);
    const size_t noise_offset = DrawBelow(32768);
    const std::lock_guard lock(state.mutex);
    clEnqueueFillBuffer(queue, state.work_buffers[kernel], &noise, 1, noise_offset, 1, 0, nullptr,
                        nullptr);
  }
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, global, local, wait_count,
                                      wait_list, done);
}

cl_int clGetEventInfo(cl_event event, cl_event_info name, size_t bytes, void* value, size_t* size) {
  const cl_int status = REAL(clGetEventInfo)(event, name, bytes, value, size);
  auto* execution = static_cast<cl_int*>(value);
  if (name == CL_EVENT_COMMAND_EXECUTION_STATUS && *execution == CL_COMPLETE &&
      TakeFault(kFailCommand)) {
    *execution = CL_OUT_OF_RESOURCES;
  }
  return status;
}

cl_context clCreateContext(const cl_context_properties* properties, cl_uint count,
                           const cl_device_id* devices,
                           void (*notify)(const char*, const void*, size_t, void*), void* data,
                           cl_int* status) {
  if (!ShouldReject())
    return REAL(clCreateContext)(properties, count, devices, notify, data, status);
  if (status != nullptr) *status = CL_DEVICE_NOT_AVAILABLE;
  return nullptr;
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t bytes, void* host,
                      cl_int* status) {
  if ((flags & CL_MEM_USE_HOST_PTR) != 0) ++state.host_pointer_buffer_count;
  if (bytes <= kSmallAllocationLimit || !IsEnabled("small")) {
    return REAL(clCreateBuffer)(context, flags, bytes, host, status);
  }
  if (status != nullptr) *status = CL_INVALID_BUFFER_SIZE;
  return nullptr;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t bytes, void* value,
                       size_t* size) {
  if (name == CL_DEVICE_TYPE && IsEnabled("gpu")) {
    return ReturnInfo(cl_device_type{CL_DEVICE_TYPE_GPU}, value, size);
  }
  if (name == CL_DEVICE_HOST_UNIFIED_MEMORY && IsEnabled("discrete")) {
    return ReturnInfo(cl_bool{CL_FALSE}, value, size);
  }
  if (name == CL_DEVICE_MAX_MEM_ALLOC_SIZE && IsEnabled("small")) {
    return ReturnInfo(kSmallAllocationLimit, value, size);
  }
  if (name == CL_DEVICE_VENDOR_ID && IsEnabled("intel")) return ReturnInfo(0x8086U, value, size);
  if (name == CL_DEVICE_VENDOR_ID && IsEnabled("amd")) return ReturnInfo(0x1002U, value, size);
  if (name == CL_DEVICE_EXTENSIONS && IsEnabled("amd")) {
    return ReturnInfo("cl_amd_device_attribute_query", value, size);
  }
  if (name == CL_DEVICE_EXTENSIONS && IsEnabled("import")) {
    return ReturnInfo("cl_khr_device_uuid cl_khr_external_memory_opaque_fd", value, size);
  }
  if (name == CL_DEVICE_UUID_KHR && IsEnabled("import"))
    return ReturnInfo(kFakeGpuUuid, value, size);
  if (name == CL_DEVICE_TOPOLOGY_AMD && IsEnabled("amd")) {
    return ReturnInfo(cl_device_topology_amd{.pcie = {.type = CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD,
                                                      .bus = static_cast<cl_char>(0xC1),
                                                      .device = 2,
                                                      .function = 3}},
                      value, size);
  }
  return REAL(clGetDeviceInfo)(device, name, bytes, value, size);
}

void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                         cl_map_flags flags, size_t offset, size_t bytes, cl_uint wait_count,
                         const cl_event* wait_list, cl_event* done, cl_int* status) {
  void* mapped = REAL(clEnqueueMapBuffer)(queue, buffer, blocking, flags, offset, bytes, wait_count,
                                          wait_list, done, status);
  if (mapped != nullptr && flags == CL_MAP_WRITE_INVALIDATE_REGION) {
    std::memset(mapped, 0xDD, std::min<size_t>(bytes, 4096));
  }
  return mapped;
}

cl_int clGetPlatformIDs(cl_uint capacity, cl_platform_id* platforms, cl_uint* count) {
  const cl_int status = REAL(clGetPlatformIDs)(capacity, platforms, count);
  if (status != CL_SUCCESS || !IsEnabled("nine")) return status;
  if (platforms != nullptr) std::fill_n(platforms, std::min(capacity, 9U), platforms[0]);
  if (count != nullptr) *count = 9;
  return status;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace parityd::testing
