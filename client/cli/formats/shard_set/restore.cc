#include "client/cli/formats/shard_set/restore.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "client/cli/formats/shard_set/code_candidates.h"
#include "client/cli/formats/shard_set/source_search.h"
#include "client/cli/output.h"
#include "common/isal_vandermonde.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

absl::Status AddCandidateCodes(const RestoreContext& context, const ShardSet& set,
                               IntegrityReport& report) {
  const bool is_consistent = !report.inconsistent_column;
  if (!report.has_enough_blocks ||
      (is_consistent && (report.is_lost() || report.indexes_to_rebuild.empty()))) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(report.candidate_codes, FindCandidateCodes(context, set, is_consistent));
  report.is_code_mismatch = !is_consistent && !report.candidate_codes.empty();
  if (report.is_code_mismatch) {
    std::erase_if(report.findings,
                  [](const Finding& finding) { return finding.kind == Finding::Kind::kSuspect; });
  } else if (report.is_lost()) {
    report.loss_reason += "; check --code, --data and --parity";
  }
  return absl::OkStatus();
}

// Where isal-vandermonde8 is not MDS, a stored shard may be in no equation of the spare shards, and
// its corruption would go unnoticed. In par2's field that is 256 times rarer, and too slow to test.
absl::StatusOr<std::optional<uint32_t>> FindUncheckedShard(const RestoreContext& context,
                                                           const ShardSet& set,
                                                           const IntegrityReport& report) {
  const Code& code = context.code.code;
  if (context.code.mds || code.name != kIsalVandermondeName || report.is_lost() ||
      report.lacks_spare || report.indexes_to_rebuild.empty()) {
    return std::nullopt;
  }
  std::vector<uint32_t> stored(set.layout.shard_count());
  std::ranges::iota(stored, 0);
  std::erase_if(stored, [&](uint32_t index) {
    return std::ranges::binary_search(report.indexes_to_rebuild, index);
  });
  for (const uint32_t index : stored) {
    std::vector<uint32_t> others = stored;
    std::erase(others, index);
    const absl::Status status =
        context.coder.client.ChooseShards(code, others, {&index, 1}, context.coder.options())
            .status();
    if (absl::IsFailedPrecondition(status)) return index;
    RETURN_IF_ERROR(status);
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<IntegrityReport> RestoreSet(const Coder& coder, ThreadPool& pool, ShardSet& set,
                                           RestoreScope scope, const std::string& activity,
                                           WindowCallback consume) {
  const Layout& layout = set.layout;
  if (!set.is_found()) {
    return IntegrityReport{.findings = set.file_findings,
                           .loss_reason = "no usable shards in " + Quote(set.directory.native()),
                           .shards_needed = layout.data_shards};
  }
  ASSIGN_OR_RETURN(FileCode code, LookUpCode(coder.client, {layout.code, layout.data_shards,
                                                            layout.parity_shards}));
  const RestoreContext context = {coder, pool, std::move(code)};
  ASSIGN_OR_RETURN(IntegrityReport report, RunRestorePass(context, set, scope, activity, consume));
  if (set.is_raw()) {
    RETURN_IF_ERROR(AddCandidateCodes(context, set, report));
    ASSIGN_OR_RETURN(report.unchecked_index, FindUncheckedShard(context, set, report));
    return report;
  }
  if (report.is_lost() && report.has_enough_blocks && scope == RestoreScope::kData) {
    ASSIGN_OR_RETURN(report,
                     RunRestorePass(context, set, RestoreScope::kAll, "Correcting", consume));
  }
  if (!report.is_lost()) return report;
  return SearchSources(context, set, std::move(report), consume);
}

absl::StatusOr<IntegrityReport> VerifySet(const Coder& coder, ThreadPool& pool, ShardSet& set) {
  return RestoreSet(coder, pool, set, RestoreScope::kAll, "Verifying",
                    [](const Window&) { return absl::OkStatus(); });
}

}  // namespace parityd::cli
