#include "server/diagnostics/encode_benchmark.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "common/status_macros.h"
#include "engine/devices/cpu/cpu_device.h"
#include "engine/planning/transform.h"

namespace parityd {
namespace {

constexpr size_t kShardBytes = size_t{64} << 10;

Plan MakeEncodePlan(Technique technique) {
  const Field* field = &Field::Cantor();
  Step step = {
      .target = kBenchmarkDataShards,
      .matrix = {.field = field,
                 .rows = MakeConsecutivePoints(0, kBenchmarkParityShards),
                 .columns = MakeConsecutivePoints(kBenchmarkParityShards, kBenchmarkDataShards)}};
  if (technique == Technique::kTransform) step.transform = MakeTransform(step.matrix, {}).value();
  return {.field = field,
          .input_count = kBenchmarkDataShards,
          .output_count = kBenchmarkParityShards,
          .steps = {step}};
}

struct EncodeResult {
  std::vector<uint8_t> parity = std::vector<uint8_t>(kBenchmarkParityShards * kShardBytes);
  double kernel_seconds = 0;
};

absl::StatusOr<EncodeResult> Encode(Device& device, const Plan& plan,
                                    const std::vector<uint8_t>& data) {
  EncodeResult encoded;
  std::vector<const uint8_t*> inputs(plan.input_count);
  std::vector<uint8_t*> outputs(plan.output_count);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = &data[i * kShardBytes];
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = &encoded.parity[i * kShardBytes];
  Tile tile = {.plan = &plan, .inputs = inputs, .outputs = outputs, .bytes = kShardBytes};
  ASSIGN_OR_RETURN(const StageSeconds seconds, device.Run({&tile, 1}));
  encoded.kernel_seconds = seconds.kernel;
  return encoded;
}

}  // namespace

absl::StatusOr<double> MeasureEncodeRate(Device& device, Technique technique) {
  std::vector<uint8_t> data(kBenchmarkDataShards * kShardBytes);
  std::ranges::generate(data, std::mt19937(std::random_device()()));
  // Computed with the other technique, so that a CPU kernel is not compared with itself.
  const Technique other =
      technique == Technique::kMultiply ? Technique::kTransform : Technique::kMultiply;
  ASSIGN_OR_RETURN(const auto host, OpenCpuDevice({}));
  ASSIGN_OR_RETURN(const EncodeResult expected, Encode(*host, MakeEncodePlan(other), data));

  const Plan plan = MakeEncodePlan(technique);
  double min_seconds = INFINITY;
  for (int i = 0; i < 3; ++i) {
    ASSIGN_OR_RETURN(const EncodeResult actual, Encode(device, plan, data));
    if (actual.parity != expected.parity) {
      return absl::InternalError(device.info().name +
                                 " computed wrong parity for the benchmark stripe");
    }
    min_seconds = std::min(min_seconds, actual.kernel_seconds);
  }
  // A coarse clock may report zero.
  return static_cast<double>(data.size()) / std::max(min_seconds, 1e-9);
}

}  // namespace parityd
