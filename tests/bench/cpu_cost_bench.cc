// Measures the values that costs() should return for each kernel of the CPU device.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/devices/cpu/cpu_device.h"
#include "engine/planning/planner.h"
#include "engine/planning/transform.h"
#include "tests/bench/measure.h"

namespace parityd::testing {
namespace {

// Returns the minimum time of a leopard16 encode whose shards are in the cache.
double TimeCachedEncode(Device& device, uint32_t k, uint32_t m, bool use_transform) {
  constexpr size_t kBytes = 16 * kKiB;
  Step step{.target = k, .matrix = kLeopard16.make_generator({"leopard16", k, m})};
  if (use_transform) step.transform = MakeTransform(step.matrix, {});
  const Plan plan{.field = step.matrix.field, .input_count = k, .output_count = m, .steps = {step}};
  struct alignas(kBlockBytes) AlignedShard {
    uint8_t bytes[kBytes];
  };
  std::vector<AlignedShard> memory(k + m);
  std::vector<uint8_t*> shards(k + m);
  for (size_t i = 0; i < shards.size(); ++i) shards[i] = memory[i].bytes;
  Tile tile{&plan, std::span(shards).first(k), std::span(shards).last(m), 0, kBytes};
  double min_seconds = 1;
  for (double total = 0; total < 0.05;) {
    const double start = ReadClock();
    device.Run({&tile, 1}).value();
    const double seconds = ReadClock() - start;
    min_seconds = std::min(min_seconds, seconds);
    total += seconds;
  }
  return min_seconds;
}

// Solves for the costs from a small and a large product, each computed directly and by a transform.
// The cost of reading or writing a row is the same for both methods and cancels out.
CostModel MeasureCosts(Device& device) {
  const double small_direct = TimeCachedEncode(device, 12, 4, false) / 16;  // For each row.
  const double large_direct = TimeCachedEncode(device, 96, 32, false) / 128;
  const double small_transform = TimeCachedEncode(device, 12, 4, true) / 16;
  const double large_transform = TimeCachedEncode(device, 96, 32, true) / 128;
  // Each row takes 3 or 24 multiply-adds, and 1 or 2.5 butterflies.
  const double multiply_add = (large_direct - small_direct) / (24 - 3);
  const double butterfly = (large_transform - small_transform) / (2.5 - 1);
  const double slot = small_transform - butterfly - (small_direct - 3 * multiply_add);
  return {butterfly / multiply_add, slot / multiply_add};
}

}  // namespace
}  // namespace parityd::testing

int main() try {
  for (const std::string& kernel : parityd::ListCpuKernelNames()) {
    const auto device = parityd::OpenCpuDevice({.kernel = kernel}).value();
    const parityd::CostModel measured = parityd::testing::MeasureCosts(*device);
    absl::PrintF("%-9s butterfly %.2f (configured %.2f), transform_slot %.2f (configured %.2f)\n",
                 kernel, measured.butterfly, device->costs().butterfly, measured.transform_slot,
                 device->costs().transform_slot);
  }
} catch (const std::exception& error) {
  parityd::testing::Fail(error.what());
}
