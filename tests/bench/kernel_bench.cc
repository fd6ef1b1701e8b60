// Throughput of the OpenCL kernels with the data already on the device. Every result is verified.
#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "engine/devices/cpu/cpu_device.h"
#include "engine/planning/check_equations.h"
#include "tests/bench/measure.h"
#include "tests/peers/data_loss.h"
#include "tests/support/opencl.h"
#include "tests/support/stripes.h"

namespace parityd::testing {
namespace {

struct Shape {
  CodeSpec code;
  size_t shard_bytes;
};

constexpr int kJobCount = 5;

PlanRequest MakeEncodeRequest(const CodeSpec& code) {
  return {.code = code,
          .input_indexes = MakeIndexRange(0, code.k),
          .output_indexes = MakeIndexRange(code.k, code.m)};
}

PlanRequest MakeReconstructRequest(const CodeSpec& code, std::mt19937_64& random) {
  const DataLoss loss(code.k, code.m, random);
  return {.code = code, .input_indexes = loss.input_indexes, .output_indexes = loss.lost};
}

Shards EncodeOnCpu(const Shape& shape) {
  const auto cpu = OpenCpuDevice({}).value();
  Shards stripe = MakeSeededShards(shape.code.k, shape.shard_bytes, 1);
  const ShardPlan shard_plan = MakeShardPlan(MakeEncodeRequest(shape.code), cpu->costs()).value();
  BoundPlan work(shard_plan, stripe);
  Tile tile = work.MakeFullTile();
  cpu->Run({&tile, 1}).value();
  stripe.append_range(work.outputs);
  return stripe;
}

// Median seconds.
struct Times {
  double planning;
  double kernels;
  double arithmetic;
  double check;
};

template <typename MakeRequest>
Times MeasureTimes(OpenClDevice& device, const Shards& stripe, const CostModel& costs,
                   MakeRequest make_request) {
  std::vector<double> planning, kernels, arithmetic, check;
  for (int job = 0; job < kJobCount; ++job) {
    const PlanRequest request = make_request();
    const double start = ReadClock();
    const VerifiablePlan shard_plan =
        AddCheckEquations(request, MakeShardPlan(request, costs).value(), costs).value();
    planning.push_back(ReadClock() - start);
    BoundPlan work(shard_plan, stripe);
    Tile tile = work.MakeFullTile();
    const auto seconds = device.TimeKernels(tile, 5).value();
    if (work.outputs != SelectShards(stripe, shard_plan.output_indexes))
      throw std::runtime_error("wrong result");
    kernels.push_back(seconds.all);
    arithmetic.push_back(seconds.arithmetic);
    check.push_back(seconds.check);
  }
  return {GetMedian(planning), GetMedian(kernels), GetMedian(arithmetic), GetMedian(check)};
}

std::string FormatShape(const Shape& shape) {
  return absl::StrFormat("%s %d+%d x %d KiB", shape.code.name, shape.code.k, shape.code.m,
                         shape.shard_bytes >> 10);
}

double GetSourceBytes(const Shape& shape) {
  return static_cast<double>(shape.code.k * shape.shard_bytes);
}

void MeasureMultiplyKernels() {
  std::puts(
      "\nMatrix multiply, expansion included: TB/s of source bytes x outputs (GB/s of source)");
  std::vector<std::pair<std::string, std::unique_ptr<OpenClDevice>>> devices;
  for (const std::string& name : ListMultiplyKernels(GetTestDevice())) {
    devices.emplace_back(name, OpenClDevice::Open(GetTestDevice(), {.multiply = name}).value());
  }
  for (const Shape& shape :
       {Shape{{"leopard16", 10, 4}, 8 << 20}, Shape{{"leopard16", 1000, 100}, 256 << 10},
        Shape{{"leopard16", 4096, 512}, 64 << 10}}) {
    const Shards stripe = EncodeOnCpu(shape);
    absl::PrintF("%-34s", FormatShape(shape));
    for (const auto& [name, device] : devices) {
      const Times times = MeasureTimes(*device, stripe, {.butterfly = 1e12},
                                       [&] { return MakeEncodeRequest(shape.code); });
      const double rate = GetSourceBytes(shape) / times.arithmetic;
      absl::PrintF("  %s %5.2f (%4.0f)", name, rate * shape.code.m / 1e12, rate / 1e9);
    }
    std::puts("");
  }
}

void MeasurePlans() {
  std::puts(
      "\nPlanning and every kernel, sequentially: GB/s of source (ms of planning and "
      "check equations, of all kernels, of the digest kernel)");
  const auto device = OpenClDevice::Open(GetTestDevice(), {}).value();
  std::mt19937_64 random(1);
  for (const Shape& shape :
       {Shape{{"leopard16", 1000, 100}, 64 << 10}, Shape{{"rs-simd16", 334, 666}, 32 << 10},
        Shape{{"leopard16", 4096, 12288}, 32 << 10}, Shape{{"leopard16", 32768, 4096}, 16 << 10},
        Shape{{"par2", 4096, 512}, 32 << 10}}) {
    const Shards stripe = EncodeOnCpu(shape);
    absl::PrintF("%-34s", FormatShape(shape));
    for (const bool encode : {true, false}) {
      const Times times = MeasureTimes(*device, stripe, device->costs(), [&] {
        return encode ? MakeEncodeRequest(shape.code) : MakeReconstructRequest(shape.code, random);
      });
      absl::PrintF("  %s %5.1f (%.2f, %.2f, %.2f)", encode ? "encode" : "reconstruct",
                   GetSourceBytes(shape) / (times.planning + times.kernels) / 1e9,
                   times.planning * 1e3, times.kernels * 1e3, times.check * 1e3);
    }
    std::puts("");
  }
}

}  // namespace
}  // namespace parityd::testing

int main() {
  try {
    parityd::testing::GetTestDevice();
    parityd::testing::MeasureMultiplyKernels();
    parityd::testing::MeasurePlans();
  } catch (const std::exception& error) {
    std::printf("\nfailed: %s\n", error.what());
    return 1;
  }
}
