#include "client/cli/formats/shard_set/restore_pass.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "absl/strings/str_format.h"
#include "client/cli/formats/shard_set/content_hash.h"
#include "client/cli/formats/shard_set/shard_reader.h"
#include "client/cli/formats/shard_set/window_solver.h"
#include "client/cli/output.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

WindowSolver::CorrectionMode SelectCorrectionMode(const ShardSet& set, RestoreScope scope) {
  using enum WindowSolver::CorrectionMode;
  if (scope != RestoreScope::kAll) return kNone;
  return set.is_raw() ? kLocate : kLocateOrTrustData;
}

class RestorePass {
 public:
  RestorePass(const RestoreContext& context, const ShardSet& set, RestoreScope scope)
      : pool_(context.pool),
        set_(set),
        scope_(scope),
        reader_(pool_, set),
        solver_(context.coder, context.code, SelectCorrectionMode(set, scope)),
        min_verified_count_(set.layout.shard_count()),
        min_readable_count_(min_verified_count_) {}

  absl::Status RestoreWindow(const Window& window, WindowCallback consume) {
    // Other scopes keep reading after a loss, to report all the damage.
    if (scope_ == RestoreScope::kAllWithoutCorrection && !IsRestorable()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<ColumnBlocks> columns, reader_.ReadWindow(window));
    RecordBlockCounts(columns);
    if (!IsRestorable()) return absl::OkStatus();
    const absl::Status status =
        ForEachErasurePattern(window, columns, [&](const Window& part, auto present) {
          return scope_ == RestoreScope::kData ? solver_.ReconstructData(part, present)
                                               : solver_.ReconstructAll(part, present);
        });
    if (absl::IsDataLoss(status) || absl::IsFailedPrecondition(status)) {
      const std::lock_guard lock(mutex_);
      loss_reason_ = absl::IsDataLoss(status)
                         ? "inconsistent shards; too few spare shards to locate the corrupt ones"
                         : std::string(status.message());
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(status);
    if (!set_.is_raw()) RETURN_IF_ERROR(hasher_.AddWindow(pool_, window, set_.layout.data_shards));
    return consume(window);
  }

  IntegrityReport Finish() {
    const uint32_t k = set_.layout.data_shards;
    IntegrityReport report = {.loss_reason = loss_reason_,
                              .has_enough_blocks = min_readable_count_ >= k,
                              .inconsistent_column = solver_.inconsistent_column(),
                              .lacks_spare = set_.is_raw() && min_verified_count_ == k};
    if (!IsRestorable() ||
        (!set_.is_raw() && hasher_.Finish(set_.layout.file_bytes) != set_.content_hash)) {
      if (min_verified_count_ < k) {
        report.SetTooFewShards(min_verified_count_, k);
      } else if (loss_reason_.empty()) {
        report.loss_reason = "content hash mismatch";
      }
    }
    report.AddFindings(set_, [&](uint32_t index) { return GetFinding(index, report.is_lost()); });
    return report;
  }

 private:
  void RecordBlockCounts(const std::vector<ColumnBlocks>& columns) {
    const std::lock_guard lock(mutex_);
    for (const ColumnBlocks& column : columns) {
      min_verified_count_ = std::min(min_verified_count_, column.verified_count);
      min_readable_count_ = std::min(min_readable_count_, column.indexes.size());
    }
  }

  bool IsRestorable() {
    const std::lock_guard lock(mutex_);
    return min_readable_count_ >= set_.layout.data_shards && loss_reason_.empty();
  }

  std::optional<Finding> GetCorrectionFinding(uint32_t index) const {
    const auto corrected = solver_.corrected_shards().find(index);
    if (corrected == solver_.corrected_shards().end()) return std::nullopt;
    Finding finding = {Finding::Kind::kDamaged, set_.sources[index].front().name,
                       "inconsistent with the other shards", index};
    if (set_.is_raw()) {
      finding.kind = Finding::Kind::kSuspect;
      finding.detail += absl::StrFormat(" (certain if no column has more than %s)",
                                        FormatCount(corrected->second, "corrupt shard"));
    }
    return finding;
  }

  std::optional<Finding> GetFinding(uint32_t index, bool is_lost) const {
    std::optional<Finding> finding = reader_.GetFinding(index);
    // After a loss the corrections are unconfirmed. A raw correction outranks a read error,
    // because it makes the whole result a guess.
    if (!is_lost && (!finding || set_.is_raw())) {
      if (auto correction = GetCorrectionFinding(index)) return correction;
    }
    return finding;
  }

  ThreadPool& pool_;
  const ShardSet& set_;
  const RestoreScope scope_;
  ShardReader reader_;
  WindowSolver solver_;
  ContentHasher hasher_;
  std::mutex mutex_;
  // Over the columns read so far.
  size_t min_verified_count_;
  size_t min_readable_count_;
  std::string loss_reason_;
};

}  // namespace

void IntegrityReport::SetTooFewShards(size_t usable_count, uint32_t k) {
  shards_needed = k - usable_count;
  loss_reason = absl::StrFormat("needs %s (%d usable, %d required)",
                                FormatCount(shards_needed, "more shard"), usable_count, k);
}

void IntegrityReport::AddFindings(const ShardSet& set,
                                  absl::FunctionRef<std::optional<Finding>(uint32_t)> get_finding) {
  std::set<std::string> reported_files;
  for (uint32_t index = 0; index < set.layout.shard_count(); ++index) {
    std::optional<Finding> finding = get_finding(index);
    if (!finding) continue;
    indexes_to_rebuild.push_back(index);
    reported_files.insert(finding->file);
    findings.push_back(*std::move(finding));
  }
  for (const Finding& finding : set.file_findings) {
    if (!reported_files.contains(finding.file)) findings.push_back(finding);
  }
}

absl::StatusOr<IntegrityReport> RunRestorePass(const RestoreContext& context, const ShardSet& set,
                                               RestoreScope scope, const std::string& activity,
                                               WindowCallback consume) {
  std::optional<RestorePass> pass;
  const auto restart = [&] { pass.emplace(context, set, scope); };
  restart();
  RETURN_IF_ERROR(ForEachWindow(
      context.coder.client, set.layout.dimensions(), activity,
      [&](const Window& window) { return pass->RestoreWindow(window, consume); }, restart));
  return pass->Finish();
}

}  // namespace parityd::cli
