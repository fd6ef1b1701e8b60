// Subtracting the codeword of a stripe's input data leaves zeros as the data and the syndromes as
// the parity, with the same errors. Where that stripe of syndromes is much smaller, the first job
// outputs it, and the search never uploads the other shards again. Shards on a device always use
// syndromes, since the host cannot read them, and a last job rebuilds the corrupt ones.
#include "engine/operations/locate.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/crc32c.h"
#include "common/status_macros.h"
#include "engine/operations/request_job.h"
#include "engine/planning/error_locations.h"
#include "engine/planning/shard_fold.h"

namespace parityd {
namespace {

// Decodes a random fold of bytes [offset, offset + bytes) of the request's inputs. An index that is
// only in its `plan_request` is a shard of zeros.
absl::StatusOr<Indexes> FindCorruptShards(const StripeRequest& request, size_t offset, size_t bytes,
                                          size_t max_count) {
  thread_local absl::BitGen random;
  const Indexes& indexes = request.plan_request.input_indexes;
  const Indexes positions = FindPositions(request.input_indexes, indexes);
  std::vector<const uint8_t*> shards(indexes.size());
  for (size_t i = 0; i < positions.size(); ++i) {
    shards[positions[i]] = request.job.inputs.shards[i] + offset;
  }
  const CancellationCheck check_cancelled = request.job.context;
  CancellationThrottle throttle(check_cancelled);
  ASSIGN_OR_RETURN(const std::vector<uint16_t> symbols,
                   FoldShards(request.family->field(), shards, bytes, random(), throttle));
  return FindErrorLocations(request.family->make_generator(request.code()), indexes, symbols,
                            max_count, throttle);
}

// `indexes` is sorted.
void EraseInputs(const Indexes& indexes, StripeRequest& request) {
  const auto is_erased = [&](uint32_t index) { return std::ranges::binary_search(indexes, index); };
  size_t kept_count = 0;
  for (size_t i = 0; i < request.input_indexes.size(); ++i) {
    if (is_erased(request.input_indexes[i])) continue;
    request.job.inputs.shards[kept_count] = request.job.inputs.shards[i];
    request.expected_crcs[kept_count++] = request.expected_crcs[i];
  }
  request.job.inputs.shards.resize(kept_count);
  request.expected_crcs.resize(kept_count);
  std::erase_if(request.input_indexes, is_erased);
  std::erase_if(request.plan_request.input_indexes, is_erased);
}

// Each round erases the shards that the decoder locates, and has a device rebuild them and verify
// the rest. Corruption that one round's fold hides is found in a later round.
class CorruptionSearch : public std::enable_shared_from_this<CorruptionSearch> {
 public:
  CorruptionSearch(Executor& executor, const StripeRequest& request, LocateCallback callback)
      : executor_(executor),
        request_(request),
        shard_bytes_(request.job.shard_bytes),
        spare_count_(request.input_indexes.size() - request.code().k),
        max_corrupt_count_((spare_count_ - (request.use_every_spare || spare_count_ == 0 ? 0 : 1)) /
                           2),
        zero_crc_(~CrcShift(shard_bytes_)(~uint32_t{0})),
        callback_(std::move(callback)) {}

  void Start() {
    const absl::Status status = PrepareSyndromeJob();
    if (!status.ok() && request_.job.is_on_device()) return Finish(status);
    const StripeRequest& first_request = uses_syndromes() ? round_ : request_;
    RunRequestJob(executor_, first_request, [self = shared_from_this()](JobResult result) {
      self->HandleFirstResult(std::move(result));
    });
  }

 private:
  bool uses_syndromes() const { return !syndrome_indexes_.empty(); }

  // Does nothing if downloading the syndromes would slow down a consistent stripe too much, or if
  // it fails.
  absl::Status PrepareSyndromeJob() {
    constexpr size_t kMinInputsPerSyndrome = 8;
    const Indexes& inputs = request_.plan_request.input_indexes;
    Indexes parity(std::ranges::lower_bound(inputs, request_.code().k), inputs.end());
    if (max_corrupt_count_ == 0 ||
        (kMinInputsPerSyndrome * parity.size() > inputs.size() && !request_.job.is_on_device())) {
      return absl::OkStatus();
    }
    if (parity.size() == inputs.size()) {
      return InvalidArgument("Locate got 0 data shards; expected at least 1 with device buffers");
    }
    ASSIGN_OR_RETURN(syndromes_, executor_.AllocateShards(parity.size(), shard_bytes_));
    round_ = request_;
    round_.plan_request.kind = PlanRequest::Kind::kSyndromes;
    round_.output_indexes = syndrome_indexes_ = std::move(parity);
    round_.job.outputs = syndromes_;
    round_.job.caller_verifies_outputs = false;
    return absl::OkStatus();
  }

  void HandleFirstResult(JobResult result) {
    first_result_ = std::move(result);
    if (!first_result_.status.ok()) return Finish(first_result_.status);
    std::vector<uint32_t>& crcs = first_result_.crcs;
    syndrome_crcs_.assign(crcs.begin() + std::ssize(request_.input_indexes), crcs.end());
    crcs.resize(request_.input_indexes.size());
    first_result_.consistent ? Finish(absl::OkStatus()) : StartRound();
  }

  void StartRound() {
    executor_.RunOnHost(request_.job.context, [self = shared_from_this()] {
      if (absl::Status status = self->PrepareRound(); !status.ok()) return self->Finish(status);
      RunRequestJob(self->executor_, self->round_,
                    [self](const JobResult& result) { self->HandleRoundResult(result); });
    });
  }

  // Sets `round_` to the inputs or the syndromes, without the shards in `corrupt_indexes_`.
  void ResetRound() {
    round_ = request_;
    round_.operation = Operation::kReconstruct;
    round_.job.caller_verifies_outputs = false;
    // Every round must read the bytes of the first job, in shared memory too.
    round_.expected_crcs.assign_range(uses_syndromes() ? syndrome_crcs_ : first_result_.crcs);
    if (uses_syndromes()) {
      round_.plan_request.kind = PlanRequest::Kind::kReconstructFromSyndromes;
      round_.input_indexes = syndrome_indexes_;
      round_.job.inputs = syndromes_;
    }
    round_.crcs_from_client = round_.job.inputs.is_shared();
    EraseInputs(corrupt_indexes_, round_);
  }

  // The offset of the first non-zero block of a non-zero syndrome, which has an error if no data
  // shard is absent.
  size_t FindFirstErrorOffset() const {
    const auto crc =
        std::ranges::find_if(syndrome_crcs_, [&](uint32_t c) { return c != zero_crc_; });
    if (crc == syndrome_crcs_.end()) return 0;
    const uint8_t* syndrome = syndromes_.shards[crc - syndrome_crcs_.begin()];
    const size_t offset =
        std::find_if(syndrome, syndrome + shard_bytes_, std::identity()) - syndrome;
    return offset - offset % kBlockBytes;
  }

  absl::StatusOr<Indexes> FindMoreCorruptShards() const {
    constexpr size_t kSampleBytes = 2 * kBlockBytes;
    const size_t max_count = max_corrupt_count_ - corrupt_indexes_.size();
    if (round_.job.inputs.is_on_device()) {
      // The syndromes have located every corrupt shard, unless none can be located.
      if (corrupt_indexes_.empty()) return absl::DataLossError("no shard can be located");
      return Indexes();
    }
    // A few columns usually locate every corrupt shard, and a round on the syndromes is cheap.
    if (uses_syndromes() && round_count_ == 1 && shard_bytes_ > 8 * kSampleBytes) {
      const size_t offset = FindFirstErrorOffset();
      auto located = FindCorruptShards(round_, offset,
                                       std::min(kSampleBytes, shard_bytes_ - offset), max_count);
      if (!located.ok() || !located->empty()) return located;
    }
    return FindCorruptShards(round_, 0, shard_bytes_, max_count);
  }

  absl::Status PrepareRound() {
    constexpr int kMaxRoundCount = 32;
    ++round_count_;
    ResetRound();
    const absl::StatusOr<Indexes> located = FindMoreCorruptShards();
    RETURN_IF_ERROR(request_.job.context.CheckActive());
    if (!located.ok() || round_count_ > kMaxRoundCount) {
      return absl::DataLossError(absl::StrFormat(
          "corrupt shard count exceeds %d, the maximum that can be located with spare_shards=%d",
          max_corrupt_count_, spare_count_));
    }
    corrupt_indexes_.append_range(*located);
    std::ranges::sort(corrupt_indexes_);
    EraseInputs(corrupt_indexes_, round_);
    if (corrupt_indexes_.empty()) return absl::OkStatus();

    auto outputs = executor_.AllocateShards(corrupt_indexes_.size(), shard_bytes_);
    if (!outputs.ok() && uses_syndromes() && !request_.job.is_on_device()) {
      ReleaseSyndromes();
      ResetRound();
      outputs = executor_.AllocateShards(corrupt_indexes_.size(), shard_bytes_);
    }
    ASSIGN_OR_RETURN(round_.job.outputs, std::move(outputs));
    round_.output_indexes = round_.plan_request.output_indexes = corrupt_indexes_;
    return absl::OkStatus();
  }

  void HandleRoundResult(const JobResult& result) {
    if (!result.status.ok()) return Finish(result.status);
    if (!result.consistent) return StartRound();
    Corrections corrections{corrupt_indexes_, std::move(round_.job.outputs)};
    corrections.crcs.assign_range(std::span(result.crcs).last(corrupt_indexes_.size()));
    if (!uses_syndromes()) return Finish(absl::OkStatus(), std::move(corrections));
    executor_.RunOnHost(request_.job.context, [self = shared_from_this(),
                                               corrections = std::move(corrections)]() mutable {
      if (!self->request_.job.is_on_device() && self->AddInputShards(corrections)) {
        return self->Finish(absl::OkStatus(), std::move(corrections));
      }
      corrections = {};
      self->ReleaseSyndromes();
      self->StartRound();
    });
  }

  // Converts corrections of the stripe of syndromes to corrections of the request's stripe. CRC32C
  // is affine, so the devices' CRCs determine that of each sum. False if a sum has another CRC,
  // which means that the client has changed the shard since the first job.
  bool AddInputShards(Corrections& corrections) const {
    const Indexes input_positions = FindPositions(corrections.indexes, request_.input_indexes);
    for (size_t i = 0; i < corrections.indexes.size(); ++i) {
      const std::span<uint8_t> shard(corrections.shards.shards[i], shard_bytes_);
      const auto add = [&](const uint8_t* addend, uint32_t addend_crc) {
        XorBytes(addend, shard.data(), shard.size());
        corrections.crcs[i] ^= addend_crc ^ zero_crc_;
      };
      add(request_.job.inputs.shards[input_positions[i]], first_result_.crcs[input_positions[i]]);
      if (const uint32_t index = corrections.indexes[i]; index >= request_.code().k) {
        const size_t position =
            std::ranges::lower_bound(syndrome_indexes_, index) - syndrome_indexes_.begin();
        add(syndromes_.shards[position], syndrome_crcs_[position]);
      }
      if (Crc32c(shard) != corrections.crcs[i]) return false;
    }
    return true;
  }

  // Later rounds read the request's inputs.
  void ReleaseSyndromes() {
    round_.job = {};
    syndromes_ = {};
    syndrome_indexes_.clear();
  }

  void Finish(absl::Status status, Corrections corrections = {}) {
    ReleaseSyndromes();
    first_result_.status = std::move(status);
    std::exchange(callback_, nullptr)(std::move(first_result_), std::move(corrections));
  }

  Executor& executor_;
  const StripeRequest& request_;
  const size_t shard_bytes_;
  const size_t spare_count_;
  const size_t max_corrupt_count_;
  const uint32_t zero_crc_;  // The CRC32C of a shard of zeros.
  LocateCallback callback_;

  JobResult first_result_;    // With the CRCs of the request's inputs.
  Indexes syndrome_indexes_;  // The input parity, sorted. Empty if there are no syndromes.
  ShardLayout syndromes_;
  std::vector<uint32_t> syndrome_crcs_;
  Indexes corrupt_indexes_;  // Sorted.
  StripeRequest round_;      // The request of the current job.
  int round_count_ = 0;
};

}  // namespace

void RunLocate(Executor& executor, const StripeRequest& request, LocateCallback callback) {
  std::make_shared<CorruptionSearch>(executor, request, std::move(callback))->Start();
}

absl::Status DescribeInconsistency(const StripeRequest& request) {
  constexpr size_t kMaxListedCount = 16;
  const size_t input_count = request.input_indexes.size();
  const size_t k = request.code().k;
  std::string message = absl::StrFormat(
      "the %d input shards contradict each other; at least 1 is corrupt", input_count);
  if (request.family->is_mds && input_count >= k + 2 && !request.job.is_on_device()) {
    const auto located = FindCorruptShards(request, 0, request.job.shard_bytes,
                                           std::min(kMaxListedCount, (input_count - k) / 2));
    if (located.ok() && !located->empty()) {
      message += ", most likely shard " + absl::StrJoin(*located, ", ");
    }
  }
  return absl::DataLossError(message);
}

}  // namespace parityd
