// With PARITYD_TEST_DEVICES=gpu, device buffers use the real drivers. Otherwise they are memfds,
// from the fake CUDA driver, which PoCL imports through the OpenCL layer.
#pragma once

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/library/cuda_driver.h"
#include "parityd/v1/parityd.pb.h"
#include "tests/client/test_stripe.h"
#include "tests/faults/faulty_opencl.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {

MATCHER_P2(IsError, code, text, "") {
  return arg.code() == code && std::string(arg.message()).contains(text);
}

inline bool UsesRealGpu() { return GetTestedDevices().devices == "gpu"; }

inline std::filesystem::path GetProgramDirectory() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

inline size_t GetFreeGpuBytes() {
  const internal::cuda::Driver& driver = *internal::cuda::Driver::Load().value();
  absl::Status status;
  const internal::cuda::Function<size_t*, size_t*> get_info(driver.library, status,
                                                            "cuMemGetInfo_v2");
  void* context = nullptr;  // Never released, so that its own memory stays constant.
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  status.Update(driver.retain_context(&context, 0));
  status.Update(driver.push_context(context));
  status.Update(get_info(&free_bytes, &total_bytes));
  status.Update(driver.pop_context(&context));
  EXPECT_EQ(status, absl::OkStatus());
  return free_bytes;
}

// Time on a real GPU is short, so a leak must not take all of WaitUntil's timeout there.
inline bool WaitForFreeGpuBytes(size_t bytes) {
  const absl::Time deadline =
      UsesRealGpu() ? absl::Now() + absl::Seconds(2) : absl::InfiniteFuture();
  WaitUntil([&] { return GetFreeGpuBytes() >= bytes || absl::Now() > deadline; });
  return GetFreeGpuBytes() >= bytes;
}

inline Shard ReadBuffer(const DeviceBuffer& buffer, size_t offset, size_t bytes) {
  Shard shard(bytes);
  EXPECT_EQ(buffer.CopyToHost(offset, shard), absl::OkStatus());
  return shard;
}

// A stripe with unaligned shards and guard bytes between them. `locations` repeats over the shards:
// 'h' is a shared buffer, and a digit is the number of a device buffer.
class DeviceStripe {
 public:
  DeviceStripe(Client& client, const CodeSpec& spec, size_t bytes,
               const std::string& locations = "0")
      : code{spec.name, spec.k, spec.m, spec.exponents, spec.matrix},
        expected(MakeReferenceStripe(spec, bytes, bytes)),
        pitch_(bytes + kGuardBytes),
        host_(client.AllocateShared(expected.size() * pitch_).value()) {
    for (size_t i = 0; i < expected.size(); ++i) {
      DeviceBuffer* buffer = nullptr;
      if (const char location = locations[i % locations.size()]; location != 'h') {
        auto& allocated = buffers[location];
        if (!allocated) allocated = client.AllocateDeviceBuffer(expected.size() * pitch_).value();
        buffer = allocated.get();
      }
      owners_.push_back(buffer);
      shards.push_back((buffer ? buffer->bytes() : host_->bytes()).subspan(i * pitch_, bytes));
      WriteShard(i, expected[i]);
    }
  }

  void WriteShard(size_t index, Bytes bytes) const {
    if (owners_[index] == nullptr) {
      std::ranges::copy(bytes, shards[index].begin());
    } else {
      EXPECT_EQ(owners_[index]->CopyFromHost(index * pitch_, bytes), absl::OkStatus());
    }
  }
  void CorruptShard(size_t index) const {
    Shard corrupt = expected[index];
    corrupt[corrupt.size() / 2] ^= 4;
    WriteShard(index, corrupt);
  }
  std::vector<InputShard> GetInputs(const Indexes& indexes) const {
    std::vector<InputShard> inputs;
    for (const uint32_t index : indexes) inputs.push_back({index, shards[index]});
    return inputs;
  }
  std::vector<InputShard> GetAllInputs() const {
    return GetInputs(MakeIndexRange(0, shards.size()));
  }
  std::vector<OutputShard> EraseShards(const Indexes& indexes) const {
    std::vector<OutputShard> outputs;
    for (const uint32_t index : indexes) {
      WriteShard(index, Shard(shards[index].size(), 0x5A));
      outputs.push_back({index, shards[index]});
    }
    return outputs;
  }
  EncodeStripe EraseParity() const {
    EraseShards(MakeIndexRange(code.data_shards, code.parity_shards));
    return {{shards.begin(), shards.begin() + code.data_shards},
            {shards.begin() + code.data_shards, shards.end()}};
  }
  absl::Status Encode(Client& client, const CallOptions& options = {}) const {
    const auto [data, parity] = EraseParity();
    return client.Encode(code, data, parity, options);
  }
  bool IsIntact() const {
    for (size_t i = 0; i < shards.size(); ++i) {
      Shard padded = expected[i];
      padded.resize(pitch_);
      const Shard actual = owners_[i] ? ReadBuffer(*owners_[i], i * pitch_, pitch_)
                                      : Shard(shards[i].data(), shards[i].data() + pitch_);
      if (actual != padded) return false;
    }
    return true;
  }

  const Code code;
  const Shards expected;
  std::vector<MutableBytes> shards;
  std::map<char, std::unique_ptr<DeviceBuffer>> buffers;

 private:
  static constexpr size_t kGuardBytes = 7;

  const size_t pitch_;
  const std::unique_ptr<SharedBuffer> host_;
  std::vector<DeviceBuffer*> owners_;
};

class DeviceBufferTest : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    directory_.emplace();
    SetBehaviors("import");
    if (!UsesRealGpu()) {
      const std::filesystem::path directory = GetProgramDirectory() / "fake_cuda";
      ASSERT_NE(dlopen((directory / "libcuda.so.1").c_str(), RTLD_NOW), nullptr) << dlerror();
      const char* old_path = std::getenv("LD_LIBRARY_PATH");
      setenv("LD_LIBRARY_PATH",
             (directory.string() + (old_path ? ":" + std::string(old_path) : "")).c_str(), 1);
    }
    daemon_ = StartDaemon(absl::Minutes(1));
  }
  static void TearDownTestSuite() {
    daemon_.reset();
    directory_.reset();
  }
  void TearDown() override { InjectFault(OpenClFault::kNone); }

  static void SetBehaviors(const char* words) {
    const std::string path = directory_->path() + "/faults";
    std::ofstream(path + ".new") << (UsesRealGpu() ? "" : words);
    std::filesystem::rename(path + ".new", path);  // The daemon's threads read it meanwhile.
    if (std::getenv("PARITYD_FAULTS") == nullptr) setenv("PARITYD_FAULTS", path.c_str(), 1);
  }

  // It has no idle probes, which would take the injected faults.
  static std::unique_ptr<TestDaemon> StartDaemon(
      absl::Duration watchdog, decltype(&RunVerifiedBatch) run = RunVerifiedBatch) {
    return std::make_unique<TestDaemon>(
        DeviceSetOptions{.devices = "opencl:0",
                         .opencl = {.memory_bytes = (UsesRealGpu() ? 768 : 96) * kMiB}},
        Daemon::Options{.resources = {.memory_bytes = 1024 * kMiB,
                                      .scheduler = {.watchdog = watchdog,
                                                    .probe_interval = absl::Hours(1),
                                                    .first_backoff = absl::Milliseconds(10),
                                                    .run = run}}});
  }

  static v1::DeviceStats GetDeviceStats(Client& client) {
    return client.GetStats().value().devices(0);
  }
  static uint64_t CountFaults(Client& client) {
    const v1::DeviceStats stats = GetDeviceStats(client);
    return stats.failed_checks() + stats.errors() + stats.hangs();
  }
  static bool WaitForService(Client& client) {
    return WaitUntil([&] { return GetDeviceStats(client).state() == "in service"; });
  }
  // Whether destroying `buffer` returns its memory to the GPU.
  static bool FreeAndWait(std::unique_ptr<DeviceBuffer>& buffer) {
    const size_t expected_bytes = GetFreeGpuBytes() + buffer->bytes().size();
    buffer.reset();
    return WaitForFreeGpuBytes(expected_bytes);
  }

  static inline std::optional<TemporaryDirectory> directory_;
  static inline std::unique_ptr<TestDaemon> daemon_;
  const std::unique_ptr<Client> client_ = daemon_->Connect({.shared_pool_bytes = 0});
};

}  // namespace parityd::testing
