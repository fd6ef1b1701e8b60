#include "engine/devices/opencl/microbenchmarks.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <functional>
#include <random>
#include <span>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "engine/devices/opencl/api.h"
#include "engine/devices/opencl/program_cache.h"

namespace parityd {
namespace {

using Words = std::vector<cl_uint>;

constexpr int kTrialCount = 5;

// From the timestamp `start_info` of `first` to the end of `last`, on the device's clock.
double GetSeconds(const cl::Event& first, cl_profiling_info start_info, const cl::Event& last) {
  cl_ulong start = 0;
  first.getProfilingInfo(start_info, &start);
  const cl_ulong end = last.getProfilingInfo<CL_PROFILING_COMMAND_END>();
  // A coarse clock may report a duration of zero.
  return 1e-9 * static_cast<double>(std::max(end, start + 1) - start);
}

double GetSeconds(const cl::Event& event) {
  return GetSeconds(event, CL_PROFILING_COMMAND_START, event);
}

template <typename Trial>
double GetMinSeconds(Trial run_trial) {
  double seconds = INFINITY;
  for (int i = 0; i < kTrialCount; ++i) seconds = std::min(seconds, run_trial());
  return seconds;
}

// Three of these exceed the caches. OpenCL lets every device allocate this much in one buffer.
size_t GetVectorBytes(const DeviceInfo& info) { return size_t{info.is_gpu() ? 32U : 8U} << 20; }

class ProfiledMicrobenchmarks final : public DeviceMicrobenchmarks {
 public:
  ProfiledMicrobenchmarks(const FoundDevice& found, const OpenClOptions& options)
      : name_(found.info.name),
        device_(found.handle, true),
        context_(device_),
        queue_(context_, device_, CL_QUEUE_PROFILING_ENABLE),
        program_(BuildProgram(context_, found.info, options.source("probes.cl"), "-cl-std=CL1.2",
                              options.cache_directory)),
        pinned_(context_, CL_MEM_ALLOC_HOST_PTR, GetVectorBytes(found.info)),
        staging_(static_cast<cl_uint*>(queue_.enqueueMapBuffer(
                     pinned_, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, GetVectorBytes(found.info))),
                 GetVectorBytes(found.info) / sizeof(cl_uint)) {}

  // After an error, commands that use the staging memory may still be queued.
  ~ProfiledMicrobenchmarks() override {
    clEnqueueUnmapMemObject(queue_(), pinned_(), staging_.data(), 0, nullptr, nullptr);
    clFinish(queue_());
  }

  absl::StatusOr<double> MeasureRoundTrip() override;
  absl::StatusOr<AddRates> MeasureVectorAdd() override;
  absl::StatusOr<TransferRates> MeasureTransfers() override;
  absl::StatusOr<double> MeasureLaunchRate() override;

 private:
  Words MakeRandomWords(size_t count) {
    Words words(count);
    std::ranges::generate(words, std::ref(random_));
    return words;
  }

  cl::Buffer AllocateBuffer(const Words& words) const {
    return {context_, CL_MEM_READ_WRITE, std::span(words).size_bytes()};
  }

  // Unless it is `blocking`, nothing may touch the staging memory until the queue has drained.
  cl::Event Upload(const Words& words, const cl::Buffer& buffer, cl_bool blocking = CL_TRUE) {
    std::ranges::copy(words, staging_.begin());
    cl::Event done;
    queue_.enqueueWriteBuffer(buffer, blocking, 0, std::span(words).size_bytes(), staging_.data(),
                              nullptr, &done);
    // A blocking write may return as soon as the driver has copied its source.
    if (blocking == CL_TRUE) done.wait();
    return done;
  }

  cl::Event LaunchKernel(const cl::Kernel& kernel, size_t items) {
    cl::Event done;
    queue_.enqueueNDRangeKernel(kernel, cl::NullRange, items, cl::NullRange, nullptr, &done);
    return done;
  }

  absl::StatusOr<cl::Event> DownloadAndCompare(const Words& expected, const cl::Buffer& buffer) {
    cl::Event done;
    queue_.enqueueReadBuffer(buffer, CL_TRUE, 0, std::span(expected).size_bytes(), staging_.data(),
                             nullptr, &done);
    done.wait();
    const auto [expected_word, actual_word] = std::ranges::mismatch(expected, staging_);
    if (expected_word == expected.end()) return done;
    return absl::InternalError(
        absl::StrFormat("%s gave a wrong answer: word %d is %#x, expected %#x", name_,
                        expected_word - expected.begin(), *actual_word, *expected_word));
  }

  const std::string name_;
  std::minstd_rand random_{std::random_device()()};
  const cl::Device device_;
  const cl::Context context_;
  const cl::CommandQueue queue_;
  const cl::Program program_;
  const cl::Buffer pinned_;
  const std::span<cl_uint> staging_;  // The host's side of every transfer.
};

absl::StatusOr<double> ProfiledMicrobenchmarks::MeasureRoundTrip() {
  return CatchOpenCl(name_, [&]() -> absl::StatusOr<double> {
    constexpr size_t kWords = 1024;
    cl::Kernel kernel(program_, "double_words");
    const cl::Buffer buffer = AllocateBuffer(Words(kWords));
    kernel.setArg(0, buffer);
    std::array<double, 51> round_trips{};
    for (double& seconds : round_trips) {
      Words words = MakeRandomWords(kWords);
      const cl::Event upload = Upload(words, buffer, /*blocking=*/CL_FALSE);
      LaunchKernel(kernel, kWords);
      for (cl_uint& word : words) word *= 2;
      ASSIGN_OR_RETURN(const cl::Event download, DownloadAndCompare(words, buffer));
      seconds = GetSeconds(upload, CL_PROFILING_COMMAND_QUEUED, download);
    }
    std::ranges::sort(round_trips);
    return round_trips[round_trips.size() / 2];
  });
}

absl::StatusOr<DeviceMicrobenchmarks::AddRates> ProfiledMicrobenchmarks::MeasureVectorAdd() {
  return CatchOpenCl(name_, [&]() -> absl::StatusOr<AddRates> {
    Words a = MakeRandomWords(staging_.size());
    const Words b = MakeRandomWords(staging_.size());
    const std::array buffers = {AllocateBuffer(a), AllocateBuffer(b), AllocateBuffer(a)};
    cl::Kernel kernel(program_, "add_vectors");
    for (cl_uint i = 0; i < buffers.size(); ++i) kernel.setArg(i, buffers[i]);
    Upload(a, buffers[0]);
    Upload(b, buffers[1]);
    const double device_seconds = GetMinSeconds([&] {
      const cl::Event launch = LaunchKernel(kernel, a.size() / 4);
      launch.wait();
      return GetSeconds(launch);
    });
    const double host_seconds = GetMinSeconds([&] {
      const auto start = std::chrono::steady_clock::now();
      std::ranges::transform(a, b, staging_.begin(), std::plus());
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    });
    std::ranges::copy(staging_, a.begin());
    std::ranges::fill(staging_, 0);
    RETURN_IF_ERROR(DownloadAndCompare(a, buffers[2]).status());
    const auto bytes = static_cast<double>(buffers.size() * staging_.size_bytes());
    return AddRates{bytes / device_seconds, bytes / host_seconds};
  });
}

absl::StatusOr<DeviceMicrobenchmarks::TransferRates> ProfiledMicrobenchmarks::MeasureTransfers() {
  return CatchOpenCl(name_, [&]() -> absl::StatusOr<TransferRates> {
    Words words = MakeRandomWords(staging_.size());
    const cl::Buffer buffer = AllocateBuffer(words);
    const auto bytes = static_cast<double>(staging_.size_bytes());
    TransferRates best;
    for (int i = 0; i < kTrialCount; ++i) {
      // Neither side may hold the expected words before the transfer.
      for (cl_uint& word : words) ++word;
      best.upload = std::max(best.upload, bytes / GetSeconds(Upload(words, buffer)));
      std::ranges::fill(staging_, 0);
      ASSIGN_OR_RETURN(const cl::Event download, DownloadAndCompare(words, buffer));
      best.download = std::max(best.download, bytes / GetSeconds(download));
    }
    return best;
  });
}

absl::StatusOr<double> ProfiledMicrobenchmarks::MeasureLaunchRate() {
  return CatchOpenCl(name_, [&]() -> absl::StatusOr<double> {
    // In descending order, n words need all n phases.
    Words words(kSortLaunches);
    for (cl_uint next = 0; cl_uint& word : words) word = next += 1 + random_() % 1000;
    const cl::Buffer buffer = AllocateBuffer(words);
    std::array<cl::Kernel, 2> phases;
    for (cl_uint first = 0; first < phases.size(); ++first) {
      phases[first] = cl::Kernel(program_, "sort_phase");
      phases[first].setArg(0, buffer);
      phases[first].setArg(1, static_cast<cl_uint>(words.size()));
      phases[first].setArg(2, first);
    }
    // Some drivers finish compiling a kernel at its first launch.
    Upload(words, buffer);
    LaunchKernel(phases[0], words.size() / 2);
    Upload({words.rbegin(), words.rend()}, buffer);

    const cl::Event first = LaunchKernel(phases[0], words.size() / 2);
    cl::Event last;
    for (int i = 1; i < kSortLaunches; ++i) last = LaunchKernel(phases[i % 2], words.size() / 2);
    RETURN_IF_ERROR(DownloadAndCompare(words, buffer).status());
    return kSortLaunches / GetSeconds(first, CL_PROFILING_COMMAND_QUEUED, last);
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceMicrobenchmarks>> DeviceMicrobenchmarks::Open(
    const FoundDevice& found, const OpenClOptions& options) {
  return CatchOpenCl(found.info.name,
                     [&]() -> absl::StatusOr<std::unique_ptr<DeviceMicrobenchmarks>> {
                       return std::make_unique<ProfiledMicrobenchmarks>(found, options);
                     });
}

}  // namespace parityd
