#include "engine/operations/parity_accumulator.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/arithmetic.h"
#include "common/shard_crcs.h"
#include "common/status_macros.h"
#include "engine/operations/request_job.h"

namespace parityd {
namespace {

size_t GetGroupCapacity(const CodeSpec& code, uint64_t shard_bytes) {
  constexpr size_t kMinJobBytes = 4 * kMiB;
  return std::min<size_t>(code.k, std::max<size_t>(code.m, kMinJobBytes / shard_bytes));
}

}  // namespace

absl::StatusOr<uint64_t> ParityAccumulator::GetWorkspaceBytes(const CodeSpec& code,
                                                              uint64_t shard_bytes) {
  ASSIGN_OR_RETURN(const CodeFamily* family, CheckCode(code));
  RETURN_IF_ERROR(CheckShardBytes(*family, shard_bytes));
  const size_t shard_count = GetGroupCapacity(code, shard_bytes) + size_t{2} * code.m;
  uint64_t bytes = 0;
  return __builtin_mul_overflow(shard_count, shard_bytes, &bytes)
             ? std::numeric_limits<uint64_t>::max()
             : bytes;
}

ParityAccumulator::ParityAccumulator(Executor& executor, CodeSpec code, uint64_t shard_bytes,
                                     CallContext context, const std::shared_ptr<uint8_t>& workspace)
    : executor_(executor),
      request_{.output_indexes = MakeIndexRange(code.k, code.m),
               .job = {.shard_bytes = shard_bytes, .context = std::move(context)}},
      group_capacity_(GetGroupCapacity(code, shard_bytes)),
      workspace_{.owner = workspace, .lease = workspace},
      group_(workspace.get()),
      sums_(group_ + group_capacity_ * shard_bytes),
      next_sums_(sums_ + code.m * shard_bytes),
      received_(code.k) {
  request_.plan_request.code = std::move(code);
}

absl::Status ParityAccumulator::BeginShard(uint32_t index) {
  if (missing_bytes_ > 0) return CheckComplete();
  if (index >= code().k) return ValidateIndexes({index}, code().k, "data shard");
  if (received_[index]) return ValidateIndexes({index, index}, code().k, "data shard");
  received_[index] = true;
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> ParityAccumulator::AddPiece(uint32_t index, size_t bytes,
                                                     PieceWriter write_piece) {
  if (missing_bytes_ == 0 || index != group_indexes_.back()) {
    RETURN_IF_ERROR(BeginShard(index));
    group_indexes_.push_back(index);
    group_crcs_.emplace_back(0);
    missing_bytes_ = shard_bytes();
  }
  if (bytes > missing_bytes_) {
    return InvalidArgument("shard %d has more than the %d bytes expected", index, shard_bytes());
  }
  const uint32_t crc = write_piece(group_ + group_indexes_.size() * shard_bytes() - missing_bytes_);
  missing_bytes_ -= bytes;
  *group_crcs_.back() ^= GetCrcContribution(crc, missing_bytes_);
  return crc;
}

bool ParityAccumulator::is_group_full() const {
  return missing_bytes_ == 0 && !group_indexes_.empty() &&
         group_indexes_.size() == std::min(group_capacity_, code().k - summed_count_);
}

void ParityAccumulator::FlushGroup(Callback callback) {
  ShardLayout shards =
      ShardLayout::MakeContiguous(group_, group_indexes_.size(), shard_bytes(), workspace_);
  RunJob(std::exchange(group_indexes_, {}), std::move(shards), std::exchange(group_crcs_, {}),
         std::move(callback));
}

bool ParityAccumulator::ShouldAddInPlace(size_t shard_count) const {
  return 2 * shard_count >= std::min(group_capacity_, code().k - summed_count_);
}

void ParityAccumulator::AddInPlace(Indexes indexes, ShardLayout shards,
                                   std::vector<std::optional<uint32_t>> client_crcs,
                                   Callback callback) {
  for (const uint32_t index : indexes) {
    if (absl::Status status = BeginShard(index); !status.ok()) return callback(status);
  }
  RunJob(std::move(indexes), std::move(shards), std::move(client_crcs), std::move(callback));
}

void ParityAccumulator::RunJob(Indexes indexes, ShardLayout shards,
                               std::vector<std::optional<uint32_t>> crcs, Callback callback) {
  const size_t m = code().m;
  Job& job = request_.job;
  request_.crcs_from_client = shards.is_shared();
  request_.expected_crcs = std::move(crcs);
  request_.plan_request.input_indexes = indexes;
  request_.input_indexes = std::move(indexes);
  request_.plan_request.kind = PlanRequest::Kind::kContribution;
  job.inputs = std::move(shards);
  job.outputs = ShardLayout::MakeContiguous(next_sums_, m, shard_bytes(), workspace_);
  if (summed_count_ > 0) {
    request_.plan_request.kind = PlanRequest::Kind::kAccumulate;
    request_.input_indexes.append_range(request_.output_indexes);
    request_.expected_crcs.append_range(sum_crcs_);
    for (size_t i = 0; i < m; ++i) job.inputs.shards.push_back(sums_ + i * shard_bytes());
  }
  RunRequestJob(executor_, request_,
                [this, m, callback = std::move(callback)](JobResult result) mutable {
                  request_.job.inputs = {};
                  if (result.status.ok()) {
                    const size_t data_count = request_.plan_request.input_indexes.size();
                    last_data_crcs_.assign_range(std::span(result.crcs).first(data_count));
                    sum_crcs_.assign_range(std::span(result.crcs).last(m));
                    summed_count_ += data_count;
                    std::swap(sums_, next_sums_);
                    devices_ = std::move(result.devices);
                  }
                  callback(result.status);
                });
}

void ParityAccumulator::CopyParityToDevice(ShardLayout outputs, Callback callback) {
  // The parity of this code is a copy of its data.
  copy_request_ = {.input_indexes = {0},
                   .plan_request = {.code = {.name = "matrix8", .k = 1, .m = 1, .matrix = {1}}},
                   .job = {.shard_bytes = shard_bytes(), .context = request_.job.context}};
  if (absl::Status status = ValidateRequest(copy_request_, 1); !status.ok())
    return callback(status);
  CopyParityShard(0, std::move(outputs), std::move(callback));
}

void ParityAccumulator::CopyParityShard(size_t row, ShardLayout outputs, Callback callback) {
  if (row == outputs.size()) return callback(absl::OkStatus());
  copy_request_.expected_crcs = {sum_crcs_[row]};
  copy_request_.job.inputs =
      ShardLayout::MakeContiguous(sums_ + row * shard_bytes(), 1, shard_bytes(), workspace_);
  copy_request_.job.outputs = {.shards = {outputs.shards[row]}, .buffers = outputs.buffers};
  RunRequestJob(executor_, copy_request_,
                [this, row, outputs = std::move(outputs),
                 callback = std::move(callback)](const JobResult& result) mutable {
                  if (!result.status.ok()) return callback(result.status);
                  CopyParityShard(row + 1, std::move(outputs), std::move(callback));
                });
}

absl::Status ParityAccumulator::CheckComplete() const {
  if (missing_bytes_ > 0) {
    return InvalidArgument("shard %d has %d bytes, expected %d", group_indexes_.back(),
                           shard_bytes() - missing_bytes_, shard_bytes());
  }
  if (summed_count_ == code().k) return absl::OkStatus();
  return InvalidArgument("got %d data shards, expected %d: shard %d is missing",
                         summed_count_ + group_indexes_.size(), code().k,
                         std::find(received_.begin(), received_.end(), false) - received_.begin());
}

}  // namespace parityd
