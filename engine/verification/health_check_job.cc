#include "engine/verification/health_check_job.h"

#include "absl/random/random.h"
#include "common/status_macros.h"
#include "engine/verification/batch_verifier.h"

namespace parityd {

HealthCheckJob::HealthCheckJob(const char* code_name, size_t bytes) : shard_bytes(bytes) {
  constexpr uint32_t kDataShards = 5;
  constexpr uint32_t kParityShards = 3;
  const CodeSpec code{code_name, kDataShards, kParityShards};
  const PlanRequest request{.code = code,
                            .input_indexes = MakeIndexRange(0, kDataShards),
                            .output_indexes = MakeIndexRange(kDataShards, kParityShards)};
  shard_plan = AddCheckEquations(request, MakeShardPlan(request, {}).value(), {}).value();
  memory.resize((kDataShards + kParityShards) * bytes);
  absl::InsecureBitGen random;
  for (uint8_t& byte : memory) byte = random();
  for (size_t i = 0; i < kDataShards; ++i) inputs.push_back(&memory[i * bytes]);
  for (size_t i = kDataShards; i < kDataShards + kParityShards; ++i)
    outputs.push_back(&memory[i * bytes]);
}

absl::Status RunHealthChecks(Device& device) {
  for (const char* code_name : {"backblaze8", "jerasure-rs-van16", "rs-simd16"}) {
    constexpr size_t kShardBytes = 17400;  // More than one segment, and ends in a short block.
    const HealthCheckJob job(code_name, kShardBytes);
    for (const size_t stripe_count : {1, 2}) {
      const size_t bytes = kShardBytes / stripe_count;
      Tile tile{.plan = &job.shard_plan.plan,
                .inputs = job.inputs,
                .outputs = job.outputs,
                .bytes = bytes,
                .stripes = {0, stripe_count, bytes, bytes}};
      TileVerification verification{&job.shard_plan.equations};
      OutputWriteGuard allow_all;
      RETURN_IF_ERROR(RunVerifiedBatch(device, {&tile, 1}, {&verification, 1}, allow_all).status());
    }
  }
  return absl::OkStatus();
}

}  // namespace parityd
