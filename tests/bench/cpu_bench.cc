// Times leopard16 on the CPU device in process, without the result check. See codec_benchmark.h.
#include <algorithm>

#include "engine/devices/cpu/cpu_device.h"
#include "engine/planning/planner.h"
#include "tests/bench/codec_benchmark.h"

namespace parityd::testing {
namespace {

class CpuCodec : public Codec {
 public:
  explicit CpuCodec(const CodecShape& shape)
      : code_{"leopard16", shape.k, shape.m},
        shard_bytes_(shape.shard_bytes),
        encode_plan_(MakePlan(MakeIndexRange(0, shape.k), MakeIndexRange(shape.k, shape.m))) {}

  void Encode(std::span<uint8_t*> shards) override { RunPlan(encode_plan_, shards); }

  void SetErasures(const CodecErasures& erasures) override {
    reconstruct_plan_ = MakePlan(erasures.inputs, erasures.lost);
  }

  void Reconstruct(std::span<uint8_t*> shards) override { RunPlan(reconstruct_plan_, shards); }

 private:
  ShardPlan MakePlan(const Indexes& inputs, const Indexes& outputs) const {
    return MakeShardPlan({.code = code_, .input_indexes = inputs, .output_indexes = outputs},
                         device_->costs())
        .value();
  }

  // Uses the tile width that the scheduler would.
  void RunPlan(const ShardPlan& plan, std::span<uint8_t*> shards) {
    std::vector<const uint8_t*> inputs;
    std::vector<uint8_t*> outputs;
    for (const uint32_t index : plan.input_indexes) inputs.push_back(shards[index]);
    for (const uint32_t index : plan.output_indexes) outputs.push_back(shards[index]);
    const BatchingHints hints = device_->batching_hints();
    const size_t width = std::max(hints.min_tile_width,
                                  hints.batch_bytes / shards.size() / kBlockBytes * kBlockBytes);
    for (size_t offset = 0; offset < shard_bytes_; offset += width) {
      Tile tile{&plan.plan, inputs, outputs, offset, std::min(width, shard_bytes_ - offset)};
      device_->Run({&tile, 1}).value();
    }
  }

  const std::unique_ptr<Device> device_ = OpenCpuDevice({}).value();
  const CodeSpec code_;
  const size_t shard_bytes_;
  const ShardPlan encode_plan_;
  ShardPlan reconstruct_plan_;
};

CodecLibrary GetCpuLibrary(const CodecShape& shape) {
  CodecLibrary library{"parityd " PARITYD_VERSION ", kernel " + ListCpuKernelNames()[0]};
  if (shape.shard_bytes % kLeopard16.shard_bytes_multiple == 0) {
    library.variants.push_back({[=] { return std::make_unique<CpuCodec>(shape); }});
  }
  return library;
}

}  // namespace
}  // namespace parityd::testing

int main(int argc, char** argv) {
  return parityd::testing::RunCodecBenchmark(argc, argv, parityd::testing::GetCpuLibrary);
}
