#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "client/cli/commands/bench/workload.h"
#include "parityd/client.h"

namespace parityd::cli {

// Runs one job at a time, on stripes that no other generator uses, and checks the results.
class LoadGenerator {
 public:
  enum class Operation { kEncode, kReconstruct, kVerify, kUpdate, kEmpty, kLocate, kProgressive };
  enum class Corruption { kOneBit, kOneShard, kMaxShards };

  struct Options {
    Operation operation = Operation::kEncode;
    size_t batch_size = 1;
    bool has_pattern_per_stripe = false;  // Otherwise a job has one erasure pattern.
    Corruption corruption = Corruption::kOneBit;
    size_t shards_per_add = 1;
    bool is_blocking = false;
    CallOptions call;  // With `caller_verifies_outputs`, each job supplies and receives CRCs.
  };

  // `stripe_count` is a multiple of `options.batch_size`.
  LoadGenerator(Client& client, const Workload& workload, Options options, size_t first_stripe,
                size_t stripe_count);

  // Selects the next stripes and erasure patterns, and overwrites samples of the outputs.
  void PrepareJob();
  // If `is_blocking`, `done` runs before this returns.
  void StartJob(const Client::Callback<absl::Status>& done);
  // Compares the sampled bytes, or all outputs, with their expected values.
  absl::Status CheckOutputs(bool compare_all) const;

  // The device that ran the first job.
  const std::string& device() const { return device_; }

 private:
  struct ErasurePattern {
    std::vector<uint32_t> given;
    std::vector<uint32_t> wanted;  // The index of each output, for every operation.
  };

  bool is_strided() const;
  const ErasurePattern& GetPattern(size_t stripe) const {
    return patterns_[(stripe - job_start_) % patterns_.size()];
  }
  // Sets `selected_` for `count` random indexes in [first, first + size).
  void SelectRandomIndexes(uint32_t first, uint32_t size, uint32_t count);
  void DrawPattern(ErasurePattern& pattern);
  void BuildShardLists();
  // Calls `visit(output, expected)` for some short ranges of the outputs.
  template <typename Visit>
  void ForEachSample(Visit visit) const;
  template <typename Blocking, typename Async, typename Done, typename... Arguments>
  void CallClient(Blocking blocking, Async async, const Done& done, const Arguments&... arguments);
  void StartStridedJob(const Client::Callback<absl::Status>& done);
  absl::Status EncodeProgressively();
  // The original shards are kept in the stripe's outputs.
  void CorruptShards();
  absl::Status CheckAndRestoreShards(const absl::StatusOr<Located>& located);

  Client& client_;
  const Workload& workload_;
  Options options_;
  const size_t first_stripe_;
  const size_t stripe_count_;
  std::mt19937_64 random_;
  size_t job_count_ = 0;
  std::string device_;

  // The current job.
  size_t job_start_ = 0;  // Its first stripe.
  uint64_t sample_seed_ = 0;
  std::vector<uint8_t> selected_;  // By shard index.
  std::vector<ErasurePattern> patterns_;
  std::vector<uint32_t> corrupt_indexes_;
  std::vector<ReconstructStripe> shard_lists_;
  std::vector<EncodeStripe> encode_lists_;
  std::vector<uint32_t> input_crcs_;
  std::vector<uint32_t> crcs_;
};

}  // namespace parityd::cli
