#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/devices/opencl/api.h"
#include "engine/devices/opencl/memory_importer.h"
#include "engine/devices/opencl/pass.h"

namespace parityd {

// A device's context, queues and buffers. Passes in different slots overlap: while one uploads,
// another computes and a third downloads. Thread-safe; every call may throw cl::Error.
class Pipeline {
 public:
  // A pass and its own buffers. The work buffer is shared, since kernels run one at a time.
  struct BufferSlot {
    cl::Buffer input_buffer;
    cl::Buffer output_buffer;
    std::shared_ptr<uint8_t> staging;
    std::unique_ptr<Pass> pass;
    MemoryImporter::BufferList external;   // For Pass::external_memory(), while the pass runs.
    std::vector<uint8_t> uploaded_tables;  // The staged upload, as read back from the device.
    bool kernels_may_run = false;  // Set if Compute throws and cannot confirm that they have ended.
  };
  using SlotLease = std::unique_ptr<BufferSlot, std::function<void(BufferSlot*)>>;

  Pipeline(const cl::Device& device, int slot_count, PassLimits limits, bool profile);

  const cl::Context& context() const { return context_; }
  MemoryImporter& importer() { return importer_; }
  // Must not be called while a pass may use the kernel. One built with -DIN_PLACE is used instead
  // of the other by passes with external memory.
  void SetKernel(KernelKind kind, const cl::Kernel& kernel, bool in_place = false);

  // Blocks until a slot is free.
  SlotLease AcquireSlot();

  // Runs the slot's pass as far as its staged download, so it writes no host memory of tiles.
  // Calls `on_submitted` while the kernels run, or earlier.
  StageSeconds Compute(
      BufferSlot& slot, std::span<const Launch> launches,
      absl::FunctionRef<void()> on_submitted = [] {});
  // Then writes the outputs, and sets the reports' `download_may_be_lost`. No write is in flight
  // when it returns or throws.
  StageSeconds DownloadOutputs(BufferSlot& slot);

  // The wall time of these launches, with nothing else running.
  double TimeLaunches(BufferSlot& slot, std::span<const Launch> launches, int repeat_count);

  // Lets passes transfer `memory` directly. With `create_buffer`, also has the driver pin it.
  Device::Pin PinMemory(const std::shared_ptr<uint8_t>& memory, size_t bytes, bool create_buffer);

  // Copies between `bytes` and the one buffer in `external`, in order with the passes' kernels.
  void TransferExternal(const MemoryImporter::BufferList& external, size_t offset,
                        std::span<uint8_t> bytes, bool upload);

 private:
  using Clock = std::chrono::steady_clock;

  std::shared_ptr<uint8_t> AllocateStaging(size_t bytes);
  cl::Buffer AllocateBuffer(size_t bytes);
  StageSeconds SubmitAndWait(BufferSlot& slot, std::span<const Launch> launches,
                             absl::FunctionRef<void()> on_submitted);
  void VerifyStagedUpload(BufferSlot& slot);
  void EnqueueLaunch(const BufferSlot& slot, const Launch& launch,
                     const std::vector<cl::Event>* wait_list, cl::Event* done);
  bool IsLightlyLoaded() const;
  std::unique_lock<std::mutex> TryLockDriver();
  bool PollEvent(const cl::Event& event);
  void WaitForEvent(const cl::Event& event, bool is_small);

  bool profile_;
  cl::Context context_;
  // NVIDIA overlaps an upload, a kernel and a download only if they are in separate queues.
  cl::CommandQueue upload_queue_;
  cl::CommandQueue kernel_queue_;
  cl::CommandQueue download_queue_;
  cl::Buffer work_buffer_;
  cl::Buffer tables_;
  PinnedRanges pinned_;
  MemoryImporter importer_;
  std::vector<BufferSlot> slots_;

  std::mutex submit_mutex_;  // Keeps a pass's commands together, and guards the kernels' arguments.
  std::array<cl::Kernel, kKernelKindCount> kernels_;
  std::array<cl::Kernel, kKernelKindCount> in_place_kernels_;
  std::mutex long_download_mutex_;

  std::mutex slots_mutex_;
  std::condition_variable slot_freed_;
  std::vector<BufferSlot*> free_slots_;
  std::atomic<Clock::time_point> busy_since_;  // The last time that every slot was free.
};

}  // namespace parityd
