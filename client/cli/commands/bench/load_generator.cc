#include "client/cli/commands/bench/load_generator.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "common/status_macros.h"

namespace parityd::cli {
namespace {

absl::Status CheckConsistentVerdict(const absl::Status& status, bool is_consistent) {
  if (!status.ok() || is_consistent) return status;
  return absl::DataLossError("the daemon reported an intact stripe as inconsistent");
}

bool HaveEqualBytes(Bytes actual, Bytes expected) {
  return actual.size() == expected.size() &&
         std::memcmp(actual.data(), expected.data(), actual.size()) == 0;
}

}  // namespace

LoadGenerator::LoadGenerator(Client& client, const Workload& workload, Options options,
                             size_t first_stripe, size_t stripe_count)
    : client_(client),
      workload_(workload),
      options_(std::move(options)),
      first_stripe_(first_stripe),
      stripe_count_(stripe_count),
      random_(first_stripe),
      patterns_(options_.has_pattern_per_stripe ? options_.batch_size : 1) {}

bool LoadGenerator::is_strided() const {
  return options_.batch_size > 1 && !options_.has_pattern_per_stripe &&
         !options_.call.check_shared && !options_.call.caller_verifies_outputs;
}

// Floyd's sampling algorithm.
void LoadGenerator::SelectRandomIndexes(uint32_t first, uint32_t size, uint32_t count) {
  for (uint32_t last = size - count; last < size; ++last) {
    const uint32_t candidate = random_() % (last + 1);
    selected_[first + (selected_[first + candidate] != 0 ? last : candidate)] = 1;
  }
}

void LoadGenerator::DrawPattern(ErasurePattern& pattern) {
  const uint32_t k = workload_.code().data_shards;
  const uint32_t m = workload_.code().parity_shards;
  const bool reconstructs = options_.operation == Operation::kReconstruct;
  const bool reads_all =
      options_.operation == Operation::kVerify || options_.operation == Operation::kLocate;
  // A selected data shard is erased, and a selected parity shard is read.
  selected_.assign(k + m, 0);
  if (reconstructs) {
    SelectRandomIndexes(0, k, std::min(k, m));
    SelectRandomIndexes(k, m, std::min(k, m));
  }
  pattern.given.clear();
  pattern.wanted.clear();
  for (uint32_t i = 0; i < k + m; ++i) {
    if (reads_all || (selected_[i] != 0) == (i >= k)) {
      pattern.given.push_back(i);
    } else if (i < k || !reconstructs) {
      pattern.wanted.push_back(i);
    }
  }
}

void LoadGenerator::BuildShardLists() {
  const bool supplies_crcs = options_.call.caller_verifies_outputs;
  shard_lists_.resize(options_.batch_size);
  encode_lists_.resize(options_.batch_size);
  input_crcs_.clear();
  for (size_t i = 0; i < options_.batch_size; ++i) {
    const size_t stripe = job_start_ + i;
    const ErasurePattern& pattern = GetPattern(stripe);
    auto& [given, wanted] = shard_lists_[i];
    given.clear();
    wanted.clear();
    for (const uint32_t index : pattern.given) {
      given.push_back({index, workload_.GetArgument(workload_.GetShard(stripe, index))});
      if (supplies_crcs) input_crcs_.push_back(workload_.GetCrc(stripe, index));
    }
    for (const uint32_t index : pattern.wanted) {
      wanted.push_back({index, workload_.GetArgument(workload_.GetOutput(stripe, wanted.size()))});
    }
    if (options_.operation == Operation::kReconstruct) continue;
    auto& [data, parity] = encode_lists_[i];
    data.resize(given.size());
    parity.resize(wanted.size());
    std::ranges::transform(given, data.begin(), &InputShard::bytes);
    std::ranges::transform(wanted, parity.begin(), &OutputShard::bytes);
  }
  options_.call.input_crcs = input_crcs_;
  options_.call.crcs = supplies_crcs ? &crcs_ : nullptr;
}

// Comparing every byte of every job would take longer than the job. On a device, so would copying
// samples, so only the last job is compared.
template <typename Visit>
void LoadGenerator::ForEachSample(Visit visit) const {
  constexpr size_t kSampleBytes = 32;
  if (workload_.is_on_device()) return;
  const size_t output_count = patterns_[0].wanted.size();
  std::minstd_rand random(sample_seed_);
  for (size_t i = std::min<size_t>(8, output_count) * std::min<size_t>(8, options_.batch_size);
       i > 0; --i) {
    const size_t stripe = job_start_ + random() % options_.batch_size;
    const size_t position = random() % output_count;
    const size_t offset = random() % workload_.shard_bytes();
    const size_t bytes = std::min(kSampleBytes, workload_.shard_bytes() - offset);
    visit(workload_.GetOutput(stripe, position).subspan(offset, bytes),
          workload_.GetShard(stripe, GetPattern(stripe).wanted[position]).subspan(offset, bytes));
  }
}

void LoadGenerator::PrepareJob() {
  if (options_.operation == Operation::kEmpty) return;
  options_.call.device = job_count_ == 0 ? &device_ : nullptr;
  job_start_ = first_stripe_ + job_count_++ * options_.batch_size % stripe_count_;
  for (ErasurePattern& pattern : patterns_) DrawPattern(pattern);
  if (!is_strided()) BuildShardLists();
  if (options_.operation == Operation::kLocate) CorruptShards();
  sample_seed_ = random_();
  ForEachSample([](MutableBytes output, Bytes expected) {
    std::ranges::transform(expected, output.begin(), std::bit_not());
  });
}

void LoadGenerator::CorruptShards() {
  const uint32_t max_count = (workload_.code().parity_shards - 1) / 2;
  SelectRandomIndexes(0, selected_.size(),
                      options_.corruption == Corruption::kMaxShards ? max_count : 1);
  corrupt_indexes_.clear();
  for (uint32_t index = 0; index < selected_.size(); ++index) {
    if (selected_[index] == 0) continue;
    const MutableBytes shard = workload_.GetShard(job_start_, index);
    const MutableBytes original = workload_.GetOutput(job_start_, corrupt_indexes_.size());
    corrupt_indexes_.push_back(index);
    std::ranges::copy(shard, original.begin());
    if (options_.corruption != Corruption::kOneBit) std::ranges::fill(shard, 0);
    const size_t offset = random_() % shard.size();
    shard[offset] = original[offset] ^ 1U << random_() % 8;
  }
}

absl::Status LoadGenerator::CheckAndRestoreShards(const absl::StatusOr<Located>& located) {
  RETURN_IF_ERROR(located.status());
  bool is_correct = std::ranges::equal(located->corrupt, corrupt_indexes_, {}, &Correction::index);
  for (size_t i = 0; is_correct && i < corrupt_indexes_.size(); ++i) {
    const Bytes original = workload_.GetOutput(job_start_, i);
    is_correct = HaveEqualBytes(located->corrupt[i].bytes, original);
    std::ranges::copy(original, workload_.GetShard(job_start_, corrupt_indexes_[i]).begin());
  }
  return is_correct ? absl::OkStatus()
                    : absl::DataLossError("the daemon returned wrong corrections");
}

template <typename Blocking, typename Async, typename Done, typename... Arguments>
void LoadGenerator::CallClient(Blocking blocking, Async async, const Done& done,
                               const Arguments&... arguments) {
  if (options_.is_blocking)
    return done((client_.*blocking)(workload_.code(), arguments..., options_.call));
  (client_.*async)(workload_.code(), arguments..., options_.call, done);
}

void LoadGenerator::StartStridedJob(const Client::Callback<absl::Status>& done) {
  const StridedBatch batch =
      workload_.MakeBatch(job_start_, options_.batch_size, patterns_[0].given, patterns_[0].wanted);
  switch (options_.operation) {
    case Operation::kEncode:
      return CallClient(&Client::EncodeStrided, &Client::EncodeStridedAsync, done, batch);
    case Operation::kReconstruct:
      return CallClient(&Client::ReconstructStrided, &Client::ReconstructStridedAsync, done, batch);
    case Operation::kUpdate:
      return CallClient(&Client::UpdateStrided, &Client::UpdateStridedAsync, done, batch);
    default:
      const auto check = [done](const absl::StatusOr<std::vector<bool>>& verdicts) {
        done(CheckConsistentVerdict(verdicts.status(),
                                    verdicts.ok() && !std::ranges::contains(*verdicts, false)));
      };
      return CallClient(&Client::VerifyStrided, &Client::VerifyStridedAsync, check, batch);
  }
}

void LoadGenerator::StartJob(const Client::Callback<absl::Status>& done) {
  if (is_strided()) return StartStridedJob(done);
  const auto merge_statuses = [done](const std::vector<absl::Status>& statuses) {
    const auto error = std::ranges::find_if_not(statuses, &absl::Status::ok);
    done(error == statuses.end() ? absl::OkStatus() : *error);
  };
  switch (options_.operation) {
    case Operation::kEncode:
      return CallClient(&Client::EncodeBatch, &Client::EncodeBatchAsync, merge_statuses,
                        encode_lists_);
    case Operation::kReconstruct:
      return CallClient(&Client::ReconstructBatch, &Client::ReconstructBatchAsync, merge_statuses,
                        shard_lists_);
    case Operation::kVerify: {
      const auto check = [done](const absl::StatusOr<bool>& verdict) {
        done(CheckConsistentVerdict(verdict.status(), verdict.value_or(false)));
      };
      return CallClient(&Client::Verify, &Client::VerifyAsync, check, shard_lists_[0].given);
    }
    case Operation::kUpdate:
      // The old data is all zeros, so the change is the parity itself.
      return CallClient(&Client::Update, &Client::UpdateAsync, done, std::span<const InputShard>(),
                        shard_lists_[0].given, encode_lists_[0].parity);
    case Operation::kLocate: {
      const auto check = [this, done](const absl::StatusOr<Located>& located) {
        done(CheckAndRestoreShards(located));
      };
      return CallClient(&Client::Locate, &Client::LocateAsync, check, shard_lists_[0].given,
                        Spares::kKeepOneToConfirm);
    }
    case Operation::kProgressive:
      return done(EncodeProgressively());
    case Operation::kEmpty:
      return client_.PingAsync(options_.call, done);
  }
}

absl::Status LoadGenerator::EncodeProgressively() {
  ASSIGN_OR_RETURN(
      const auto encoder,
      client_.StartProgressiveEncode(workload_.code(), workload_.shard_bytes(), options_.call));
  for (std::span<const InputShard> shards = shard_lists_[0].given; !shards.empty();) {
    const size_t count = std::min(options_.shards_per_add, shards.size());
    RETURN_IF_ERROR(encoder->AddShards(shards.first(count)));
    shards = shards.subspan(count);
  }
  return encoder->Finish(encode_lists_[0].parity);
}

absl::Status LoadGenerator::CheckOutputs(bool compare_all) const {
  bool is_correct = true;
  const auto compare = [&](Bytes output, Bytes expected) {
    is_correct &= HaveEqualBytes(output, expected);
  };
  ForEachSample(compare);
  for (size_t stripe = job_start_; compare_all && stripe < job_start_ + options_.batch_size;
       ++stripe) {
    for (size_t position = 0; const uint32_t index : GetPattern(stripe).wanted) {
      const MutableBytes output = workload_.GetOutput(stripe, position++);
      RETURN_IF_ERROR(workload_.Download(output));
      compare(output, workload_.GetShard(stripe, index));
    }
  }
  return is_correct ? absl::OkStatus() : absl::DataLossError("the daemon returned wrong bytes");
}

}  // namespace parityd::cli
