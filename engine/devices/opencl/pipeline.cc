#include "engine/devices/opencl/pipeline.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/devices/opencl/field_tables.h"
#include "kernels/tasks.h"

namespace parityd {
namespace {

constexpr size_t kMaxUploadStagingBytes = 4 * kMiB;
constexpr size_t kMaxDownloadStagingBytes = 10 * kMiB;  // Includes the digests.
// Half of this takes long enough to download for the host to queue the next chunk.
constexpr size_t kDownloadChunkBytes = 32 * kMiB;
// Below this, synchronizing queues takes longer than the transfers that they would overlap.
constexpr size_t kSmallPassBytes = size_t{256} << 10;
constexpr size_t kShortUploadBytes = 16 * kMiB;
constexpr size_t kFirstExternalArgument = 6;

// The first and last command of a stage.
struct StageEvents {
  double GetSeconds() const {
    if (last() == nullptr) return 0;
    const cl_ulong start =
        (first() != nullptr ? first : last).getProfilingInfo<CL_PROFILING_COMMAND_START>();
    const cl_ulong end = last.getProfilingInfo<CL_PROFILING_COMMAND_END>();
    return 1e-9 * static_cast<double>(std::max(start, end) - start);
  }

  cl::Event* GetEvent(size_t command, size_t command_count, bool profile) {
    return command + 1 == command_count ? &last : command == 0 && profile ? &first : nullptr;
  }

  cl::Event first;
  cl::Event last;
};

void EnqueueTransfer(const cl::CommandQueue& queue, const cl::Buffer& buffer,
                     const Transfer& transfer, bool upload, cl::Event* done) {
  const auto& [host, offset, width, row_count, host_pitch] = transfer;
  if (row_count == 1) {
    upload ? queue.enqueueWriteBuffer(buffer, CL_FALSE, offset, width, host, nullptr, done)
           : queue.enqueueReadBuffer(buffer, CL_FALSE, offset, width, host, nullptr, done);
    return;
  }
  const std::array<size_t, 3> origin = {offset, 0, 0};
  const std::array<size_t, 3> region = {width, row_count, 1};
  upload ? queue.enqueueWriteBufferRect(buffer, CL_FALSE, origin, {}, region, width, 0, host_pitch,
                                        0, host, nullptr, done)
         : queue.enqueueReadBufferRect(buffer, CL_FALSE, origin, {}, region, width, 0, host_pitch,
                                       0, host, nullptr, done);
}

size_t SumBytes(std::span<const Transfer> transfers) {
  size_t bytes = 0;
  for (const Transfer& transfer : transfers) bytes += transfer.bytes();
  return bytes;
}

bool HasEnded(const cl::Event& event) {
  cl_int status = CL_QUEUED;
  return event() != nullptr &&
         clGetEventInfo(event(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(status), &status,
                        nullptr) == CL_SUCCESS &&
         status <= CL_COMPLETE;
}

// The last bytes of each download are set to this first. If they still have this value afterwards,
// the download may have been lost.
constexpr std::array<uint8_t, 8> kCanary = {0x9E, 0x37, 0x79, 0xB9, 0x7F, 0x4A, 0x7C, 0x15};

std::span<uint8_t> GetCanaryBytes(const Transfer& download) {
  return std::span(download.host + (download.row_count - 1) * download.host_pitch, download.width)
      .last(std::min(download.width, kCanary.size()));
}

}  // namespace

Pipeline::Pipeline(const cl::Device& device, int slot_count, PassLimits limits, bool profile)
    : profile_(profile), context_(device), importer_(context_, device), slots_(slot_count) {
  for (cl::CommandQueue* queue : {&upload_queue_, &kernel_queue_, &download_queue_}) {
    *queue = cl::CommandQueue(context_, device, profile ? CL_QUEUE_PROFILING_ENABLE : 0);
  }
  std::vector<kernel::FieldTables> tables = MakeFieldTables();
  tables_ = cl::Buffer(context_, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                       tables.size() * sizeof(tables[0]), tables.data());
  work_buffer_ = AllocateBuffer(limits.work_buffer_bytes);
  const size_t upload_bytes = std::min(kMaxUploadStagingBytes, limits.transfer_buffer_bytes / 4);
  const size_t download_bytes =
      std::min(kMaxDownloadStagingBytes, limits.transfer_buffer_bytes / 2);
  const size_t staging_bytes = upload_bytes + download_bytes;
  for (BufferSlot& slot : slots_) {
    slot.input_buffer = AllocateBuffer(limits.transfer_buffer_bytes);
    slot.output_buffer = AllocateBuffer(limits.transfer_buffer_bytes);
    slot.staging = AllocateStaging(staging_bytes);
    const std::span staging(slot.staging.get(), staging_bytes);
    slot.pass = std::make_unique<Pass>(limits, staging.first(upload_bytes),
                                       staging.last(download_bytes), pinned_);
    free_slots_.push_back(&slot);
  }
}

// A driver may defer the allocation until the first use, so fill the buffer now.
cl::Buffer Pipeline::AllocateBuffer(size_t bytes) {
  cl::Buffer buffer(context_, CL_MEM_READ_WRITE, bytes);
  kernel_queue_.enqueueFillBuffer(buffer, cl_uint4{}, 0, bytes);
  kernel_queue_.finish();
  return buffer;
}

std::shared_ptr<uint8_t> Pipeline::AllocateStaging(size_t bytes) {
  const cl::Buffer buffer(context_, CL_MEM_ALLOC_HOST_PTR, bytes);
  // A separate queue, so that unmapping does not wait for a hung pass.
  const cl::CommandQueue queue(context_, context_.getInfo<CL_CONTEXT_DEVICES>().at(0));
  void* mapped = queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION, 0, bytes);
  const auto handles = std::make_shared<std::pair<cl::CommandQueue, cl::Buffer>>(queue, buffer);
  return {static_cast<uint8_t*>(mapped), [handles](uint8_t* memory) {
            clEnqueueUnmapMemObject(handles->first(), handles->second(), memory, 0, nullptr,
                                    nullptr);
            clFinish(handles->first());
          }};
}

// NVIDIA pins the memory of a CL_MEM_USE_HOST_PTR buffer when it is created. Transfers name the
// memory itself, and the buffer is never used: mapping it would allocate a copy in device memory,
// and then discard or overwrite what clients write meanwhile.
Device::Pin Pipeline::PinMemory(const std::shared_ptr<uint8_t>& memory, size_t bytes,
                                bool create_buffer) {
  cl::Buffer buffer;
  if (create_buffer) buffer = cl::Buffer(context_, CL_MEM_USE_HOST_PTR, bytes, memory.get());
  pinned_.Add({memory.get(), bytes});
  return {memory.get(), [this, memory, bytes, buffer = std::move(buffer)](void*) mutable {
            pinned_.Remove({memory.get(), bytes});
            buffer = cl::Buffer();
          }};
}

void Pipeline::SetKernel(KernelKind kind, const cl::Kernel& kernel, bool in_place) {
  cl::Kernel& stored = (in_place ? in_place_kernels_ : kernels_)[static_cast<size_t>(kind)] =
      kernel;
  stored.setArg(1, work_buffer_);
  stored.setArg(3, tables_);
  for (size_t i = 0; in_place && i < kernel::kExternalBufferCount; ++i) {
    stored.setArg(kFirstExternalArgument + i, work_buffer_);
  }
}

Pipeline::SlotLease Pipeline::AcquireSlot() {
  std::unique_lock lock(slots_mutex_);
  slot_freed_.wait(lock, [&] { return !free_slots_.empty(); });
  if (free_slots_.size() == slots_.size()) busy_since_ = Clock::now();
  BufferSlot* slot = free_slots_.back();
  free_slots_.pop_back();
  return {slot, [this](BufferSlot* freed) {
            const std::lock_guard release_lock(slots_mutex_);
            free_slots_.push_back(freed);
            slot_freed_.notify_one();
          }};
}

// If the device was idle a moment ago, a caller is waiting and latency matters more than CPU time.
bool Pipeline::IsLightlyLoaded() const {
  return Clock::now() - busy_since_.load() < std::chrono::milliseconds(3);
}

// Threads that contend for the driver's own lock sleep, which takes longer than their calls. So
// under light load they spin on this one first. Otherwise the returned lock is not held.
std::unique_lock<std::mutex> Pipeline::TryLockDriver() {
  std::unique_lock lock(submit_mutex_, std::defer_lock);
  while (IsLightlyLoaded() && !lock.try_lock()) std::this_thread::yield();
  return lock;
}

bool Pipeline::PollEvent(const cl::Event& event) {
  const std::unique_lock lock = TryLockDriver();
  const cl_int status = event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>();
  if (status < 0) throw cl::Error(status, "a queued command");
  // Polling is not a synchronization point: only a wait makes writes visible to other queues.
  if (status == CL_COMPLETE) event.wait();
  return status == CL_COMPLETE;
}

// Polls, because a driver's own wait may spin for the whole duration.
void Pipeline::WaitForEvent(const cl::Event& event, bool is_small) {
  using std::chrono::microseconds;
  const Clock::time_point start = Clock::now();
  while (!PollEvent(event)) {
    const Clock::duration waited = Clock::now() - start;
    if ((is_small && waited < microseconds(200)) || IsLightlyLoaded()) {
      std::this_thread::yield();
      continue;
    }
    // The interval grows, since a hung device is polled indefinitely.
    std::this_thread::sleep_for(
        std::clamp<Clock::duration>(waited / 256, microseconds(20), microseconds(10'000)));
  }
}

void Pipeline::EnqueueLaunch(const BufferSlot& slot, const Launch& launch,
                             const std::vector<cl::Event>* wait_list, cl::Event* done) {
  const auto kind = static_cast<size_t>(launch.kind);
  const bool in_place = !slot.external.buffers.empty() && in_place_kernels_[kind]() != nullptr;
  cl::Kernel& kernel = (in_place ? in_place_kernels_ : kernels_)[kind];
  const size_t external_count = in_place ? slot.external.buffers.size() : 0;
  // No argument may name a client's buffer after that has been released.
  const absl::Cleanup reset_arguments = [&] {
    for (size_t i = 0; i < external_count; ++i) {
      clSetKernelArg(kernel(), kFirstExternalArgument + i, sizeof(cl_mem),
                     static_cast<const void*>(&work_buffer_()));
    }
  };
  for (size_t i = 0; i < external_count; ++i) {
    kernel.setArg(kFirstExternalArgument + i, slot.external.buffers[i]);
  }
  kernel.setArg(0, slot.input_buffer);
  kernel.setArg(2, slot.output_buffer);
  kernel.setArg(4, launch.tasks_offset);
  kernel.setArg(5, launch.task_count);
  kernel_queue_.enqueueNDRangeKernel(kernel, cl::NullRange,
                                     size_t{launch.group_count} * kernel::kGroupSize,
                                     size_t{kernel::kGroupSize}, wait_list, done);
}

StageSeconds Pipeline::Compute(BufferSlot& slot, std::span<const Launch> launches,
                               absl::FunctionRef<void()> on_submitted) {
  try {
    return SubmitAndWait(slot, launches, on_submitted);
  } catch (...) {
    // Queued uploads still read the tiles' memory.
    clFinish(upload_queue_());
    slot.kernels_may_run = clFinish(kernel_queue_()) != CL_SUCCESS;
    clFinish(download_queue_());
    throw;
  }
}

// The staged upload has the addresses that the kernels write. If it were corrupt or lost, they
// could overwrite any bytes of the pass's external buffers before the result is checked.
void Pipeline::VerifyStagedUpload(BufferSlot& slot) {
  const Transfer staged = slot.pass->inputs().staged_transfer();
  slot.uploaded_tables.assign(staged.width, 0);
  cl::Event done;
  EnqueueTransfer(upload_queue_, slot.input_buffer, {slot.uploaded_tables.data(), 0, staged.width},
                  /*upload=*/false, &done);
  upload_queue_.flush();
  WaitForEvent(done, /*is_small=*/true);
  if (std::memcmp(slot.uploaded_tables.data(), staged.host, staged.width) != 0) {
    throw cl::Error(CL_INVALID_VALUE, "the comparison of the uploaded shard tables");
  }
}

StageSeconds Pipeline::SubmitAndWait(BufferSlot& slot, std::span<const Launch> launches,
                                     absl::FunctionRef<void()> on_submitted) {
  enum { kUpload, kKernels, kDownload };
  const std::vector<Transfer> uploads = slot.pass->inputs().GetAllTransfers();
  const Transfer staged = slot.pass->outputs().staged_transfer();
  const size_t upload_bytes = SumBytes(uploads);
  const bool writes_in_place = slot.pass->writes_external_memory();
  const bool is_small = !writes_in_place && upload_bytes + staged.width < kSmallPassBytes;

  std::array<StageEvents, 3> stages;
  const auto enqueue_stage = [&](size_t stage, const cl::CommandQueue& own_queue,
                                 size_t command_count, auto enqueue) {
    const cl::CommandQueue& queue = is_small ? kernel_queue_ : own_queue;
    const bool needs_event =
        !is_small || profile_ || stage == (staged.width == 0 ? kKernels : kDownload);
    for (size_t i = 0; i < command_count; ++i) {
      enqueue(i, queue, needs_event ? stages[stage].GetEvent(i, command_count, profile_) : nullptr);
    }
    if (command_count > 0 && needs_event) queue.flush();
  };

  std::unique_lock lock = TryLockDriver();
  if (!lock) lock.lock();
  enqueue_stage(kUpload, upload_queue_, uploads.size(), [&](size_t i, auto& queue, auto* done) {
    EnqueueTransfer(queue, slot.input_buffer, uploads[i], /*upload=*/true, done);
  });
  if (writes_in_place) {
    lock.unlock();
    VerifyStagedUpload(slot);
    lock.lock();
  }
  const std::vector<cl::Event> wait_list(is_small ? 0 : 1, stages[kUpload].last);
  importer_.EnqueueAcquire(kernel_queue_, slot.external);
  // An imported buffer must not be acquired again or destroyed while it is acquired.
  absl::Cleanup release_on_error = [&] {
    importer_.TryEnqueueRelease(kernel_queue_, slot.external);
  };
  enqueue_stage(kKernels, kernel_queue_, launches.size(), [&](size_t i, auto&, auto* done) {
    EnqueueLaunch(slot, launches[i], i == 0 ? &wait_list : nullptr, done);
    if (i + 1 < launches.size() || slot.external.buffers.empty()) return;
    // The stage ends when the client owns its memory again.
    importer_.EnqueueRelease(kernel_queue_, slot.external);
    std::move(release_on_error).Cancel();
    if (done != nullptr) kernel_queue_.enqueueMarkerWithWaitList(nullptr, done);
  });
  if (!is_small) {
    lock.unlock();
    // An upload takes up to twice as long if the host has just read the same memory. Only for a
    // short one that a caller waits for does the overlap gain more than that.
    if (upload_bytes > kShortUploadBytes || !IsLightlyLoaded()) {
      WaitForEvent(stages[kUpload].last, is_small);
    }
    on_submitted();
    // If it were queued sooner, the staged download would block other passes' downloads.
    WaitForEvent(stages[kKernels].last, is_small);
    lock = TryLockDriver();
  }
  enqueue_stage(kDownload, download_queue_, staged.width == 0 ? 0 : 1,
                [&](size_t, auto& queue, auto* done) {
                  EnqueueTransfer(queue, slot.output_buffer, staged, /*upload=*/false, done);
                });
  if (lock) lock.unlock();
  if (is_small) on_submitted();

  // Once the last stage has ended, so have the others, and only their status is unknown.
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    if (stage->last() != nullptr) WaitForEvent(stage->last, is_small);
  }
  if (!profile_) return {};
  return {stages[kUpload].GetSeconds(), stages[kKernels].GetSeconds(),
          stages[kDownload].GetSeconds()};
}

// A long download keeps only two chunks queued, and excludes other long ones. Other passes' digests
// are then downloaded between its chunks and verified meanwhile, so the bus is never idle.
StageSeconds Pipeline::DownloadOutputs(BufferSlot& slot) {
  const std::vector<Transfer> downloads =
      SplitTransfers(slot.pass->outputs().direct_transfers(), kDownloadChunkBytes);
  const size_t total_bytes = SumBytes(downloads);
  for (const Transfer& download : downloads) {
    const std::span<uint8_t> bytes = GetCanaryBytes(download);
    std::memcpy(bytes.data(), kCanary.data(), bytes.size());
  }
  StageEvents stage;
  size_t queued_count = 0;
  try {
    std::unique_lock long_download_lock(long_download_mutex_, std::defer_lock);
    if (total_bytes > kDownloadChunkBytes) long_download_lock.lock();
    // The end of the last chunk but one, and of the last.
    std::array<cl::Event, 2> chunk_events;
    while (queued_count < downloads.size()) {
      if (chunk_events[0]() != nullptr) WaitForEvent(chunk_events[0], /*is_small=*/false);
      chunk_events[0] = chunk_events[1];
      const std::unique_lock lock = TryLockDriver();
      for (size_t bytes = 0; bytes < kDownloadChunkBytes / 2 && queued_count < downloads.size();) {
        const Transfer& download = downloads[queued_count];
        bytes += download.bytes();
        cl::Event* done = stage.GetEvent(queued_count, downloads.size(), profile_);
        if (done == nullptr && bytes >= kDownloadChunkBytes / 2) done = &chunk_events[1];
        EnqueueTransfer(download_queue_, slot.output_buffer, download, /*upload=*/false, done);
        ++queued_count;
        if (done != nullptr) chunk_events[1] = cl::Event(*done);
      }
      download_queue_.flush();
    }
    if (long_download_lock) long_download_lock.unlock();
    slot.pass->outputs().CopyStagedOutputs();
    if (queued_count > 0) WaitForEvent(stage.last, total_bytes < kSmallPassBytes);
  } catch (...) {
    // If the driver cannot confirm that the writes have ended, the watchdog must see a hang.
    while (queued_count > 0 && clFinish(download_queue_()) != CL_SUCCESS && !HasEnded(stage.last)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    throw;
  }
  const bool has_canary = std::ranges::any_of(downloads, [](const Transfer& download) {
    const std::span<uint8_t> bytes = GetCanaryBytes(download);
    return std::memcmp(bytes.data(), kCanary.data(), bytes.size()) == 0;
  });
  for (DigestReport& report : slot.pass->reports()) report.download_may_be_lost = has_canary;
  return {.download = profile_ ? stage.GetSeconds() : 0};
}

void Pipeline::TransferExternal(const MemoryImporter::BufferList& external, size_t offset,
                                std::span<uint8_t> bytes, bool upload) {
  cl::Event transferred;
  cl::Event released;
  try {
    std::unique_lock lock(submit_mutex_);
    importer_.EnqueueAcquire(kernel_queue_, external);
    absl::Cleanup release_on_error = [&] { importer_.TryEnqueueRelease(kernel_queue_, external); };
    EnqueueTransfer(kernel_queue_, external.buffers[0], {bytes.data(), offset, bytes.size()},
                    upload, &transferred);
    importer_.EnqueueRelease(kernel_queue_, external);
    std::move(release_on_error).Cancel();
    kernel_queue_.enqueueMarkerWithWaitList(nullptr, &released);
    kernel_queue_.flush();
    lock.unlock();
    WaitForEvent(released, /*is_small=*/true);
    WaitForEvent(transferred, /*is_small=*/true);
  } catch (...) {
    clFinish(kernel_queue_());  // The transfer may still use `bytes`.
    throw;
  }
}

double Pipeline::TimeLaunches(BufferSlot& slot, std::span<const Launch> launches,
                              int repeat_count) {
  const std::lock_guard lock(submit_mutex_);
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < repeat_count; ++i) {
    for (const Launch& launch : launches) EnqueueLaunch(slot, launch, nullptr, nullptr);
  }
  kernel_queue_.finish();
  return std::chrono::duration<double>(Clock::now() - start).count() / repeat_count;
}

}  // namespace parityd
