// Prints as JSON the GB/s of copies between pinned memory and the fastest OpenCL device: "upload",
// "download", and "duplex" (each way, with both directions active).
#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <vector>

#include "engine/devices/opencl/api.h"
#include "engine/devices/opencl/discovery.h"
#include "tests/bench/measure.h"
#include "tests/support/stripes.h"

namespace parityd::testing {
namespace {

constexpr size_t kBufferBytes = 256 * kMiB;
constexpr size_t kPieceBytes = 32 * kMiB;
constexpr size_t kRoundCount = 15;

// A pinned buffer, a buffer on the device, and a queue that copies one to the other.
class Transfer {
 public:
  Transfer(const cl::Context& context, bool is_upload)
      : is_upload_(is_upload),
        queue_(context),
        pinned_(context, CL_MEM_ALLOC_HOST_PTR, kBufferBytes),
        on_device_(context, CL_MEM_READ_WRITE, kBufferBytes),
        host_(static_cast<uint8_t*>(queue_.enqueueMapBuffer(
            pinned_, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, kBufferBytes))) {
    FillSeeded({host_, kBufferBytes}, is_upload);
    queue_.enqueueWriteBuffer(on_device_, CL_TRUE, 0, kBufferBytes, host_);
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { clEnqueueUnmapMemObject(queue_(), pinned_(), host_, 0, nullptr, nullptr); }

  // Makes the two sides differ, so that VerifyCopy proves a copy.
  void ModifyHostBuffer() {
    for (size_t offset = 0; offset < kBufferBytes; offset += kPieceBytes) ++host_[offset];
  }

  void Start() {
    for (size_t offset = 0; offset < kBufferBytes; offset += kPieceBytes) {
      if (is_upload_) {
        queue_.enqueueWriteBuffer(on_device_, CL_FALSE, offset, kPieceBytes, host_ + offset);
      } else {
        queue_.enqueueReadBuffer(on_device_, CL_FALSE, offset, kPieceBytes, host_ + offset);
      }
    }
    queue_.flush();
  }

  void Finish() { queue_.finish(); }

  void VerifyCopy() {
    std::vector<uint8_t> head(4 * kKiB);
    for (size_t offset = 0; offset < kBufferBytes; offset += kPieceBytes) {
      queue_.enqueueReadBuffer(on_device_, CL_TRUE, offset, head.size(), head.data());
      if (!std::equal(head.begin(), head.end(), host_ + offset))
        Fail("host and device buffers differ after a copy");
    }
  }

 private:
  bool is_upload_;
  cl::CommandQueue queue_;
  cl::Buffer pinned_;
  cl::Buffer on_device_;
  uint8_t* host_;
};

// Returns the median GB/s of each transfer while all of them run.
double MeasureRate(std::initializer_list<Transfer*> transfers) {
  for (Transfer* transfer : transfers) transfer->ModifyHostBuffer();
  std::vector<double> seconds(kRoundCount);
  for (double& round : seconds) {
    const double start = ReadClock();
    for (Transfer* transfer : transfers) transfer->Start();
    for (Transfer* transfer : transfers) transfer->Finish();
    round = ReadClock() - start;
  }
  for (Transfer* transfer : transfers) transfer->VerifyCopy();
  return 1e-9 * kBufferBytes / GetMedian(seconds);
}

void PrintBusRates() {
  const std::vector<FoundDevice> devices = FindOpenClDevices().devices;
  if (devices.empty()) Fail("no OpenCL device found");
  const cl::Context context(cl::Device(devices[0].handle, /*retainObject=*/true));
  Transfer upload(context, /*is_upload=*/true);
  Transfer download(context, /*is_upload=*/false);
  const nlohmann::json rates = {{"device", devices[0].info.name},
                                {"upload", MeasureRate({&upload})},
                                {"download", MeasureRate({&download})},
                                {"duplex", MeasureRate({&upload, &download})}};
  absl::PrintF("%s\n", rates.dump());
}

}  // namespace
}  // namespace parityd::testing

int main() try { parityd::testing::PrintBusRates(); } catch (const std::exception& error) {
  parityd::testing::Fail(error.what());
}
