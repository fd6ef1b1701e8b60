// The daemon and its client, on devices that fail. $PARITYD_TEST_FAULTS sets the fault count.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <optional>
#include <thread>

#include "tests/faults/faulty_device.h"
#include "tests/faults/faulty_opencl.h"
#include "tests/support/opencl.h"
#include "tests/support/stripes.h"
#include "tests/support/test_daemon.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

const OpenClOptions kSmallPool{.memory_bytes = 192 << 20};

struct Stripe {
  CodeSpec code;
  Shards shards;
};

Stripe MakeStripe(const CodeSpec& code, size_t bytes) {
  return {code, MakeReferenceStripe(code, bytes, bytes)};
}

// Copies the stripe to `memory` without `lost_count` shards, and reconstructs them. If `lost_count`
// is 0, verifies the stripe instead, half of the time after corrupting it.
absl::Status ReconstructOrVerify(Client& client, const Stripe& stripe, MutableBytes memory,
                                 size_t lost_count, std::mt19937_64& random,
                                 const CallOptions& options = {}) {
  const Code code{stripe.code.name, stripe.code.k, stripe.code.m};
  const size_t bytes = stripe.shards[0].size();
  std::vector<InputShard> inputs;
  std::vector<OutputShard> outputs;
  const size_t first_lost = random() % (stripe.shards.size() - lost_count + 1);
  for (uint32_t i = 0; i < stripe.shards.size(); ++i) {
    const MutableBytes shard = memory.subspan(i * bytes, bytes);
    if (i - first_lost < lost_count) {
      std::ranges::fill(shard, 0);
      outputs.push_back({i, shard});
    } else {
      std::ranges::copy(stripe.shards[i], shard.begin());
      inputs.push_back({i, shard});
    }
  }
  if (lost_count == 0) {
    const bool corrupt = random() % 2 == 0;
    memory[random() % (inputs.size() * bytes)] ^= corrupt ? 16 : 0;
    ASSIGN_OR_RETURN(const bool consistent, client.Verify(code, inputs, options));
    EXPECT_NE(consistent, corrupt) << "wrong Verify result: " << code.name;
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(client.Reconstruct(code, inputs, outputs, options));
  for (const auto& [index, reconstructed] : outputs) {
    EXPECT_TRUE(std::ranges::equal(reconstructed, stripe.shards[index]))
        << "wrong result: " << code.name << ", shard " << index;
  }
  return absl::OkStatus();
}

std::vector<InputShard> CopyShards(const Stripe& stripe, MutableBytes memory) {
  std::vector<InputShard> copies;
  for (uint32_t index = 0; const Shard& shard : stripe.shards) {
    const MutableBytes copy = memory.subspan(index * shard.size(), shard.size());
    std::ranges::copy(shard, copy.begin());
    copies.push_back({index++, copy});
  }
  return copies;
}

absl::Status LocateFlippedBit(Client& client, const Stripe& stripe, MutableBytes memory,
                              std::mt19937_64& random, const CallOptions& options) {
  const std::vector<InputShard> inputs = CopyShards(stripe, memory);
  const size_t bytes = stripe.shards[0].size();
  const size_t offset = random() % (inputs.size() * bytes);
  memory[offset] ^= 16;
  ASSIGN_OR_RETURN(const Located located,
                   client.Locate({stripe.code.name, stripe.code.k, stripe.code.m}, inputs,
                                 Spares::kKeepOneToConfirm, options));
  EXPECT_TRUE(located.corrupt.size() == 1 && located.corrupt[0].index == offset / bytes &&
              std::ranges::equal(located.corrupt[0].bytes, stripe.shards[offset / bytes]))
      << "wrong correction: " << stripe.code.name;
  return absl::OkStatus();
}

absl::Status EncodeInTwoGroups(Client& client, const Stripe& stripe, MutableBytes memory,
                               const CallOptions& options) {
  const uint32_t k = stripe.code.k;
  const size_t bytes = stripe.shards[0].size();
  const std::vector<InputShard> shards = CopyShards(stripe, memory);
  std::vector<MutableBytes> parity;
  for (size_t i = k; i < shards.size(); ++i) {
    std::ranges::fill(parity.emplace_back(memory.subspan(i * bytes, bytes)), 0);
  }
  ASSIGN_OR_RETURN(const auto encoder, client.StartProgressiveEncode(
                                           {stripe.code.name, k, stripe.code.m}, bytes, options));
  const size_t first_count = k * 2 / 3;
  RETURN_IF_ERROR(encoder->AddShards(std::span(shards).first(first_count)));
  RETURN_IF_ERROR(encoder->AddShards(std::span(shards).subspan(first_count, k - first_count)));
  RETURN_IF_ERROR(encoder->Finish(parity));
  EXPECT_TRUE(std::ranges::equal(parity, std::span(stripe.shards).subspan(k), std::ranges::equal))
      << "wrong progressive parity: " << stripe.code.name;
  return absl::OkStatus();
}

// Reconstructs one shard in place, in a batch that alternates `stripe` with a stripe of zeros.
absl::Status ReconstructStridedBatch(Client& client, const Stripe& stripe, MutableBytes memory,
                                     std::mt19937_64& random, const CallOptions& options) {
  const size_t bytes = stripe.shards[0].size();
  const size_t stride = stripe.shards.size() * bytes;
  const uint32_t lost = random() % stripe.shards.size();
  StridedBatch batch{.stripe_count = std::min<size_t>(memory.size() / stride, 5),
                     .shard_bytes = bytes,
                     .inputs = {memory, bytes, stride},
                     .outputs = {memory, bytes, stride, {lost}},
                     .wanted = {lost}};
  for (uint32_t i = 0; i < stripe.shards.size(); ++i) {
    if (i != lost) batch.given.push_back(i);
  }
  batch.inputs.positions.assign_range(batch.given);
  const MutableBytes stripes = memory.first(batch.stripe_count * stride);
  std::ranges::fill(stripes, 0);
  for (size_t i = 0; i < batch.stripe_count; i += 2) CopyShards(stripe, memory.subspan(i * stride));
  const Shard expected(stripes.begin(), stripes.end());
  for (size_t i = 0; i < batch.stripe_count; ++i) {
    std::ranges::fill(memory.subspan(i * stride + lost * bytes, bytes), 7);
  }
  RETURN_IF_ERROR(
      client.ReconstructStrided({stripe.code.name, stripe.code.k, stripe.code.m}, batch, options));
  EXPECT_TRUE(std::ranges::equal(stripes, expected)) << "wrong batch: " << stripe.code.name;
  return absl::OkStatus();
}

class FaultsTest : public ::testing::Test {
 protected:
  static constexpr size_t kMemoryBytes = 1 << 20;

  void Start(DeviceSet device_set) {
    spdlog::set_level(spdlog::level::off);
    Daemon::Options options;
    options.resources.memory_bytes = 1536 * kMiB;
    options.resources.scheduler.watchdog = absl::Seconds(2);
    options.resources.scheduler.first_backoff = absl::Microseconds(10);
    daemon_.emplace(TestDaemon::OpenDevicesTag(), std::move(device_set), options);
    client_ = daemon_->Connect({.shared_pool_bytes = 0});
  }

  void StartAsInProduction() {
    Start(DeviceSet::Open(FindOpenClDevices(),
                          {.devices = GetTestDevice().info.id, .opencl = kSmallPool})
              .value());
  }

  // The device keeps its context after a fault, as every device does for its passes in flight.
  void StartKeepingOneContext(const OpenClOptions& options = kSmallPool,
                              std::unique_ptr<Device> second_device = nullptr) {
    DeviceSet device_set;
    device_set.devices.push_back(OpenClDevice::Open(GetTestDevice(), options).value());
    if (second_device) device_set.devices.push_back(std::move(second_device));
    device_set.devices.push_back(OpenCpuDevice({.standby = true}).value());
    Start(std::move(device_set));
  }

  const Daemon& daemon() const { return *daemon_->operator->(); }
  bool WaitUntilInService() const {
    return WaitUntil([&] { return GetDeviceStats().state == DeviceState::kInService; });
  }

  // With this code, the parity equals the data.
  void ExpectIdentityEncode(MutableBytes data, MutableBytes parity,
                            const CallOptions& options = {}) {
    EXPECT_EQ(client_->Encode({"matrix8", 1, 1, {}, {1}}, std::vector<Bytes>{data},
                              std::vector{parity}, options),
              absl::OkStatus());
    EXPECT_TRUE(std::ranges::equal(data, parity));
  }

  void TearDown() override {
    InjectFault(OpenClFault::kNone);
    ReleaseHungCalls();
  }

  DeviceStats GetDeviceStats(size_t device = 0) const {
    return daemon().GetStats().jobs.devices[device];
  }

  absl::Status Reconstruct(MutableBytes memory, std::string* device = nullptr) {
    return ReconstructOrVerify(*client_, large_, memory, 4, random_, {.device = device});
  }

  const Stripe large_ = MakeStripe({"leopard16", 6, 4}, 32768);
  std::mt19937_64 random_{1};
  std::optional<TestDaemon> daemon_;
  std::unique_ptr<Client> client_;
};

TEST_F(FaultsTest, ADeviceWithAWrongResultLeavesServiceAndIsReopened) {
  StartAsInProduction();
  const auto buffer = client_->AllocateShared(kMemoryBytes).value();
  std::string device;
  while (GetDeviceStats().failed_checks == 0) {
    InjectFault(OpenClFault::kDropLaunch, 2);
    ASSERT_EQ(Reconstruct(buffer->bytes()), absl::OkStatus());
  }
  InjectFault(OpenClFault::kNone);
  EXPECT_THAT(GetDeviceStats().last_fault, ::testing::HasSubstr("wrong result"));
  ASSERT_TRUE(WaitUntilInService());
  EXPECT_EQ(Reconstruct(buffer->bytes(), &device), absl::OkStatus());
  EXPECT_EQ(device, GetTestDevice().info.name);
  EXPECT_FALSE(daemon().GetHealth().degraded);
}

TEST_F(FaultsTest, AHungKernelNeverWritesMemoryAfterItsCallReturns) {
  StartAsInProduction();
  const auto buffer = client_->AllocateShared(kMemoryBytes).value();
  InjectFault(OpenClFault::kHangKernel);
  EXPECT_EQ(Reconstruct(buffer->bytes()), absl::OkStatus());
  EXPECT_GE(GetDeviceStats().hangs, 1);
  std::ranges::fill(buffer->bytes(), 7);
  ReleaseHungCalls();
  ASSERT_TRUE(WaitUntilInService());
  Shard other(kMemoryBytes);
  EXPECT_EQ(Reconstruct(other), absl::OkStatus());
  EXPECT_EQ(std::ranges::count(buffer->bytes(), 7), kMemoryBytes);
}

TEST_F(FaultsTest, AHungDownloadRetiresItsRegionButNotACallOverGrpc) {
  StartAsInProduction();
  const auto buffer = client_->AllocateShared(kMemoryBytes).value();
  InjectFault(OpenClFault::kHangDownload);
  EXPECT_TRUE(absl::IsAborted(Reconstruct(buffer->bytes())));
  EXPECT_TRUE(absl::IsFailedPrecondition(Reconstruct(buffer->bytes())));
  EXPECT_EQ(daemon().GetStats().region_count, 0);
  ReleaseHungCalls();

  ASSERT_TRUE(WaitUntilInService());
  Shard heap_memory(kMemoryBytes);
  InjectFault(OpenClFault::kHangDownload);
  // Downloads are not direct until the new context has pinned the staging.
  while (IsFaultPending()) ASSERT_EQ(Reconstruct(heap_memory), absl::OkStatus());
}

TEST_F(FaultsTest, ABitFlipInEveryDownloadGivesNoWrongResultByDefault) {
  StartKeepingOneContext();
  const auto buffer = client_->AllocateShared(kMemoryBytes).value();
  InjectFault(OpenClFault::kFlipEveryOutputDownload);
  for (int i = 0; i < 100; ++i) ASSERT_EQ(Reconstruct(buffer->bytes()), absl::OkStatus());
  EXPECT_EQ(GetDeviceStats().disputed_tiles, 100);
}

// Almost all that the device and the parity held before each call is still correct.
TEST_F(FaultsTest, ALostTransferIsDetectedEvenIfItWouldChangeLittle) {
  StartKeepingOneContext({.memory_bytes = 900 * kMiB});  // Large enough for one pass.
  constexpr size_t kBytes = 34 * kMiB;  // Long enough to be downloaded in two parts.
  const auto buffer = client_->AllocateShared(2 * kBytes).value();
  const MutableBytes data = buffer->bytes().first(kBytes);
  for (const int transfer : {0, 1, 2, 3}) {  // The upload, the digests, then the two parts.
    SCOPED_TRACE(absl::StrCat("transfer ", transfer));
    ASSERT_TRUE(WaitUntilInService());
    for (const size_t offset : {size_t{99999}, kBytes - 99999}) ++data[offset];
    InjectFault(OpenClFault::kDropTransfer, transfer);
    ExpectIdentityEncode(data, buffer->bytes().last(kBytes));
    EXPECT_FALSE(IsFaultPending());
  }
  EXPECT_GE(GetDeviceStats().disputed_tiles, 1);
}

TEST_F(FaultsTest, ALostOrSwappedRectangularTransferIsDetected) {
  StartKeepingOneContext();
  const auto buffer = client_->AllocateShared(kMemoryBytes).value();
  const auto shard = [&](size_t i) { return buffer->bytes().subspan(i * 100000, 80000); };
  for (const size_t i : {0, 1}) std::ranges::generate(shard(i), std::ref(random_));
  for (const OpenClFault fault : {OpenClFault::kDropTransfer, OpenClFault::kSwapHalves}) {
    for (const int transfer : {0, 2}) {  // The digests come between the two.
      ASSERT_TRUE(WaitUntilInService());
      ++shard(0)[40000];
      InjectFault(fault, transfer);
      ASSERT_EQ(
          client_->Encode({"matrix8", 2, 2, {}, {1, 0, 0, 1}},
                          std::vector<Bytes>{shard(0), shard(1)}, std::vector{shard(2), shard(3)}),
          absl::OkStatus());
      EXPECT_FALSE(IsFaultPending());
      for (const size_t i : {0, 1}) EXPECT_TRUE(std::ranges::equal(shard(i), shard(2 + i)));
    }
  }
  EXPECT_GE(GetDeviceStats().disputed_tiles, 1);
}

// Each command of a pass fails in turn. Then the next pass's upload is lost.
TEST_F(FaultsTest, AFailedPassLeavesNothingThatHidesALostUpload) {
  using enum OpenClFault;
  StartKeepingOneContext();
  const auto buffer = client_->AllocateShared(kMemoryBytes).value();
  const MutableBytes data = buffer->bytes().first(80000);
  // Returns whether the fault occurred.
  const auto encode_with_fault = [&](OpenClFault fault, int skip_count) {
    EXPECT_TRUE(WaitUntilInService());
    ++data[40000];
    InjectFault(fault, skip_count);
    ExpectIdentityEncode(data, buffer->bytes().last(80000));
    return !IsFaultPending();
  };
  for (const OpenClFault fault : {kRejectCommand, kDropLaunch}) {
    int command = 0;
    for (; encode_with_fault(fault, command); ++command) {
      SCOPED_TRACE(absl::StrCat("fault ", std::to_underlying(fault), ", command ", command));
      EXPECT_TRUE(encode_with_fault(kDropTransfer, 0));
    }
    InjectFault(kNone);
    EXPECT_GE(command, 5);  // Gather, expand, multiply, scatter and digest.
  }
}

TEST_F(FaultsTest, ConcurrentClientWritesAreNotDeviceFaults) {
  StartAsInProduction();
  const auto buffer = client_->AllocateShared(kMemoryBytes).value();
  const MutableBytes memory = buffer->bytes().first(size_t{10} * 32768);
  const std::jthread writer([&](const std::stop_token& stop) {
    for (uint8_t value = 0; !stop.stop_requested(); ++value) std::ranges::fill(memory, value);
  });
  std::vector<Bytes> data;
  std::vector<MutableBytes> parity;
  for (size_t i = 0; i < 10; ++i) {
    i < 6 ? data.push_back(memory.subspan(i * 32768, 32768))
          : parity.push_back(memory.subspan(i * 32768, 32768));
  }
  while (GetDeviceStats().disputed_tiles < 20) {
    ASSERT_EQ(client_->Encode({"leopard16", 6, 4}, data, parity), absl::OkStatus());
  }
  EXPECT_EQ(GetDeviceStats().last_fault, "");
}

// The parameter is CallOptions::check_shared.
class RandomFaultsTest : public FaultsTest, public ::testing::WithParamInterface<bool> {
 protected:
  // Both devices reopen immediately.
  void SetUp() override {
    StartKeepingOneContext(kSmallPool, std::unique_ptr<Device>(wrapper_ = new FaultyDevice));
  }

  void RunClient(const std::stop_token& stop, uint64_t seed) {
    std::mt19937_64 random(seed);
    Shard heap_memory(kMemoryBytes);
    // Every third client copies ordinary buffers through its pool.
    const auto client = daemon_->Connect({.shared_pool_bytes = seed % 3 == 0 ? 4 * kMiB : 0});
    const auto shared = client->AllocateShared(kMemoryBytes).value();
    while (!stop.stop_requested()) {
      const Stripe& stripe = stripes_[random() % stripes_.size()];
      const CallOptions options{.priority = static_cast<Priority>(seed % 2),
                                .check_shared = GetParam()};
      const MutableBytes memory = random() % 2 == 0 ? heap_memory : shared->bytes();
      const uint64_t operation = random() % 6;
      EXPECT_EQ(operation == 0   ? LocateFlippedBit(*client, stripe, memory, random, options)
                : operation == 1 ? EncodeInTwoGroups(*client, stripe, memory, options)
                : operation == 2
                    ? ReconstructStridedBatch(*client, stripe, memory, random, options)
                    : ReconstructOrVerify(*client, stripe, memory, random() % (stripe.code.m + 1),
                                          random, options),
                absl::OkStatus());
      ++call_count_;
    }
  }

  void InjectOpenClFault(bool hang) {
    using enum OpenClFault;
    const int first = static_cast<int>(kFlipUpload);
    const uint64_t hangs = GetDeviceStats().hangs;
    InjectFault(hang ? hangs % 2 == 0 ? kHangKernel : kHangCall
                     : static_cast<OpenClFault>(
                           first + random_() % (static_cast<int>(kHangKernel) - first)),
                static_cast<int>(hang ? 0 : random_() % 4));
    ASSERT_TRUE(
        WaitUntil([&] { return !IsFaultPending() && (!hang || GetDeviceStats().hangs > hangs); }));
    ReleaseHungCalls();
  }

  void InjectWrapperFault(bool hang) {
    using enum FaultyDevice::Fault;
    const uint64_t hangs = GetDeviceStats(1).hangs;
    wrapper_->hangs = true;
    wrapper_->armed = hang ? kHang : static_cast<FaultyDevice::Fault>(1 + random_() % 5);
    ASSERT_TRUE(WaitUntil(
        [&] { return wrapper_->armed == kNone && (!hang || GetDeviceStats(1).hangs > hangs); }));
    wrapper_->hangs = false;
    wrapper_->hangs.notify_all();
  }

  const std::vector<Stripe> stripes_ = {
      MakeStripe({"leopard16", 4, 4}, 20480), MakeStripe({"isal-cauchy8", 3, 4}, 17001),
      MakeStripe({"rs-simd16", 30, 9}, 702), MakeStripe({"jerasure-rs-van16", 2, 3}, 24000),
      MakeStripe({"backblaze8", 10, 4}, 100),
      // Locate uses its syndromes, and a progressive encode reads two thirds of it in place.
      MakeStripe({"leopard16", 28, 3}, 32768)};
  FaultyDevice* wrapper_ = nullptr;
  std::atomic<uint64_t> call_count_ = 0;
};

TEST_P(RandomFaultsTest, NoResultIsWrongAndNoCallFails) {
  const char* fault_count_text = std::getenv("PARITYD_TEST_FAULTS");
  const int fault_count = fault_count_text != nullptr ? std::stoi(fault_count_text) : 1000;
  int injected_count = 0;
  {
    std::array<std::jthread, 6> clients;
    for (uint64_t seed = 0; seed < clients.size(); ++seed) {
      clients[seed] =
          std::jthread([this, seed](const std::stop_token& stop) { RunClient(stop, seed); });
    }
    for (; injected_count < fault_count && !HasFailure(); ++injected_count) {
      const bool hang = injected_count % 999 >= 500 && injected_count % 999 <= 502;
      injected_count % 2 == 0 ? InjectOpenClFault(hang) : InjectWrapperFault(hang);
    }
  }
  for (const size_t i : {0, 1}) {
    const DeviceStats stats = GetDeviceStats(i);
    absl::PrintF("%s: %d failed checks, %d disputed tiles, %d errors, %d hangs, %d recoveries\n",
                 daemon().GetStats().devices[i].name, stats.failed_checks, stats.disputed_tiles,
                 stats.errors, stats.hangs, stats.recoveries);
    EXPECT_GT(stats.failed_checks, fault_count / 20);
    EXPECT_GT(stats.errors, fault_count / 40);
  }
  absl::PrintF("%d faults in %d calls\n", injected_count, call_count_.load());
}

INSTANTIATE_TEST_SUITE_P(Faults, RandomFaultsTest, ::testing::Bool(), [](const auto& test) {
  return test.param ? "WithClientCrcs" : "Default";
});

}  // namespace
}  // namespace parityd::testing
