#include "engine/devices/opencl/in_place_self_test.h"

#include <algorithm>
#include <array>
#include <functional>
#include <random>
#include <vector>

#include "common/status_macros.h"

namespace parityd {
namespace {

struct DigestRecorder final : OutputWriteGuard {
  absl::Status AllowWrites(std::span<const DigestReport> reports) override {
    for (const DigestReport& report : reports) {
      fingerprints.append_range(report.fingerprints);
      if (report.tile->stripes.count == 1) crcs.append_range(report.crcs);
    }
    return absl::OkStatus();
  }

  std::vector<Fingerprint> fingerprints;
  std::vector<uint32_t> crcs;
};

}  // namespace

absl::Status TestInPlaceKernels(Device& device, Pipeline& pipeline) {
  // Each shard has its own buffer, so that every kernel argument is used.
  constexpr size_t kShardCount = kernel::kExternalBufferCount;
  constexpr uint32_t kOutputCount = 4;
  constexpr uint32_t kInputCount = kShardCount - kOutputCount;
  constexpr size_t kBufferBytes = 1024;
  std::minstd_rand random;
  std::vector<uint16_t> entries(size_t{kOutputCount} * kInputCount);
  std::ranges::generate(entries, std::ref(random));
  Plan plan{.field = &Field::Cantor(), .input_count = kInputCount, .output_count = kOutputCount};
  plan.steps.push_back(
      {.target = kInputCount,
       .matrix = Matrix::FromEntries(*plan.field, kOutputCount, kInputCount, entries)});

  for (const size_t stripe_count : {1, 3}) {
    std::vector<uint8_t> host(kShardCount * kBufferBytes);
    std::ranges::generate(host, std::ref(random));
    std::vector<Device::Pin> pins;
    std::array<const ExternalMemory*, kShardCount> allocations{};
    std::array<uint8_t*, kShardCount> host_shards{};
    std::array<uint8_t*, kShardCount> external_shards{};
    for (size_t i = 0; i < kShardCount; ++i) {
      ASSIGN_OR_RETURN(const auto memory, ExternalMemory::Create({}, kBufferBytes, ""));
      pins.push_back(pipeline.importer().AddBuffer(
          memory, cl::Buffer(pipeline.context(), CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                             kBufferBytes, &host[i * kBufferBytes])));
      allocations[i] = memory.get();
      const size_t offset = i % 2 == 0 ? 16 * i : i;
      host_shards[i] = &host[i * kBufferBytes + offset];
      external_shards[i] = &memory->addresses[offset];
    }
    const auto run_tile = [&](std::span<uint8_t* const> shards,
                              std::span<const ExternalMemory* const> external_memory,
                              DigestRecorder& recorder) {
      Tile tile{.plan = &plan,
                .inputs = shards.first(kInputCount),
                .outputs = shards.last(kOutputCount),
                .bytes = 150,
                .stripes = {0, stripe_count, 160, 176},
                .external_memory = external_memory};
      return device.RunBatch({&tile, 1}, recorder).status();
    };
    DigestRecorder expected;
    DigestRecorder actual;
    RETURN_IF_ERROR(run_tile(host_shards, {}, expected));
    RETURN_IF_ERROR(run_tile(external_shards, allocations, actual));

    std::vector<uint8_t> results(host.size());
    for (size_t i = 0; i < kShardCount; ++i) {
      pipeline.TransferExternal(pipeline.importer().FindBuffers({&allocations[i], 1}).value(), 0,
                                std::span(results).subspan(i * kBufferBytes, kBufferBytes),
                                /*upload=*/false);
    }
    if (results != host || actual.fingerprints != expected.fingerprints ||
        actual.crcs != expected.crcs) {
      return absl::InternalError(device.info().name +
                                 " failed the self-test of its kernels for device buffers");
    }
  }
  return absl::OkStatus();
}

}  // namespace parityd
