#include "client/cli/formats/shard_set/window_solver.h"

#include <algorithm>

#include "client/cli/io/sha256.h"
#include "common/error_reason.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

// The indexes below `end` that are not in the sorted list `present`.
std::vector<uint32_t> ListAbsentIndexes(WindowSolver::Indexes present, uint32_t end) {
  std::vector<uint32_t> absent;
  for (uint32_t index = 0; index < end; ++index) {
    if (!std::ranges::binary_search(present, index)) absent.push_back(index);
  }
  return absent;
}

uint32_t CountShards(const Code& code) { return code.data_shards + code.parity_shards; }

// A CRC mismatch is also DATA_LOSS, but concerns the transfer and not the stored shards.
bool IsInconsistency(const absl::Status& status) {
  return absl::IsDataLoss(status) && GetReason(status) != kCrcMismatchReason;
}

}  // namespace

absl::Status WindowSolver::ReconstructData(const Window& window, Indexes present) {
  const std::vector<uint32_t> outputs = ListAbsentIndexes(present, code_.code.data_shards);
  if (outputs.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<uint32_t> inputs, ChooseInputs(present, outputs));
  return ReconstructShards(window, inputs, outputs);
}

absl::Status WindowSolver::ReconstructAll(const Window& window, Indexes present) {
  absl::Status status = ReconstructIfConsistent(window, present);
  if (!absl::IsDataLoss(status) || mode_ == CorrectionMode::kNone) return status;
  if (window.column_count() > 1) {
    // Different shards may be corrupt in each column, too many to locate together.
    for (size_t column = 0; column < window.column_count(); ++column) {
      RETURN_IF_ERROR(ReconstructAll(window.GetColumns(column, 1), present));
    }
    return absl::OkStatus();
  }
  {
    const std::lock_guard lock(mutex_);
    if (!inconsistent_column_) inconsistent_column_ = window.first_column();
  }
  if (code_.mds) status = CorrectByLocating(window, present);
  if (absl::IsDataLoss(status) && mode_ == CorrectionMode::kLocateOrTrustData) {
    status = RecomputeParity(window, present);
  }
  return status;
}

absl::StatusOr<std::vector<uint32_t>> WindowSolver::ChooseInputs(Indexes present, Indexes outputs) {
  if (!code_.mds) return coder_.client.ChooseShards(code_.code, present, outputs, coder_.options());
  return std::vector<uint32_t>(present.begin(), present.begin() + code_.code.data_shards);
}

absl::StatusOr<bool> WindowSolver::VerifyConsistency(const Window& window, Indexes inputs) {
  absl::StatusOr<bool> consistent =
      coder_.client.Verify(code_.code, window.GetShards<InputShard>(inputs), coder_.options());
  if (!consistent.ok()) return ToRestartableError(consistent.status());
  return consistent;
}

absl::Status WindowSolver::ReconstructShards(const Window& window, Indexes inputs,
                                             Indexes outputs) {
  absl::Status status =
      coder_.client.Reconstruct(code_.code, window.GetShards<InputShard>(inputs),
                                window.GetShards<OutputShard>(outputs), coder_.options());
  // Transport faults have these codes too, so a second, unambiguous call must confirm each.
  if (absl::IsFailedPrecondition(status)) RETURN_IF_ERROR(ChooseInputs(inputs, outputs).status());
  if (IsInconsistency(status) && !VerifyConsistency(window, inputs).value_or(true)) return status;
  return ToRestartableError(status);
}

absl::Status WindowSolver::ReconstructIfConsistent(const Window& window, Indexes present) {
  const std::vector<uint32_t> outputs = ListAbsentIndexes(present, CountShards(code_.code));
  if (!outputs.empty()) return ReconstructShards(window, present, outputs);
  ASSIGN_OR_RETURN(const bool consistent, VerifyConsistency(window, present));
  return consistent ? absl::OkStatus() : absl::DataLossError("inconsistent shards");
}

absl::Status WindowSolver::CorrectByLocating(const Window& column, Indexes present) {
  // Uses every spare shard: the content hash, or the user with --force, confirms the result.
  const absl::StatusOr<Located> located = coder_.client.Locate(
      code_.code, column.GetShards<InputShard>(present), Spares::kUseAll, coder_.options());
  if (IsInconsistency(located.status())) return located.status();
  RETURN_IF_ERROR(ToRestartableError(located.status()));
  for (const Correction& correction : located->corrupt) {
    if (!std::ranges::binary_search(present, correction.index) ||
        correction.bytes.size() != column.extent.bytes) {
      return absl::InternalError(absl::StrFormat(
          "Locate returned shard %d with %d bytes; expected an input shard with %d bytes",
          correction.index, correction.bytes.size(), column.extent.bytes));
    }
    std::ranges::copy(correction.bytes, column.shard(correction.index).begin());
    MarkCorrupt(correction.index, located->certain_up_to);
  }
  return ReconstructIfConsistent(column, present);
}

absl::Status WindowSolver::RecomputeParity(const Window& column, Indexes present) {
  RETURN_IF_ERROR(ReconstructData(column, present));
  std::map<uint32_t, Digest> stored_digests;
  for (const uint32_t index : present) {
    if (index >= code_.code.data_shards) {
      stored_digests[index] = Sha256::Compute(column.shard(index));
    }
  }
  const std::vector<uint32_t> data = ListAbsentIndexes({}, code_.code.data_shards);
  RETURN_IF_ERROR(
      ReconstructShards(column, data, ListAbsentIndexes(data, CountShards(code_.code))));
  for (const auto& [index, digest] : stored_digests) {
    if (Sha256::Compute(column.shard(index)) != digest) MarkCorrupt(index, /*certain_up_to=*/0);
  }
  return absl::OkStatus();
}

void WindowSolver::MarkCorrupt(uint32_t index, uint32_t certain_up_to) {
  const std::lock_guard lock(mutex_);
  uint32_t& bound = corrected_shards_.try_emplace(index, certain_up_to).first->second;
  bound = std::min(bound, certain_up_to);
}

}  // namespace parityd::cli
