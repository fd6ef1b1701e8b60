// parityctl verify: reports whether a set is whole, repairable or lost.
#include "absl/strings/str_format.h"
#include "client/cli/command.h"
#include "client/cli/commands/report.h"
#include "client/cli/commands/set_flags.h"
#include "client/cli/formats/shard_set/code_candidates.h"
#include "client/cli/formats/shard_set/restore.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

std::string DescribeMatches(const ShardSet& set, const IntegrityReport& report) {
  return absl::StrFormat(
      "raw shards of %s match %s", FormatCount(set.layout.shard_bytes, "byte"),
      report.candidate_codes.empty() ? "any code" : DescribeCodes(report.candidate_codes));
}

absl::StatusOr<ExitCode> RunVerify(const Context& context, const SetFlags& flags) {
  ASSIGN_OR_RETURN(const auto client, context.Connect());
  ThreadPool pool;
  ASSIGN_OR_RETURN(ShardSet set, flags.FindShardSet(*client, pool));
  const Coder coder = {*client, flags.priority.value()};
  const bool identifies_code = set.is_found() && !set.has_code();
  ASSIGN_OR_RETURN(const IntegrityReport report,
                   identifies_code ? IdentifyCode(coder, pool, set) : VerifySet(coder, pool, set));
  if (report.is_lost() || report.is_code_mismatch) {
    return ReportUnrestorableSet(context, set, report, PrintLine);
  }
  const std::string description =
      identifies_code ? DescribeMatches(set, report) : DescribeSet(set.layout, set.content_hash);
  if (report.indexes_to_rebuild.empty()) {
    PrintReport(context, set, report, {"whole", description});
    return ExitCode::kSuccess;
  }
  PrintReport(
      context, set, report,
      {"repairable", absl::StrFormat("%s, %s to rebuild", description,
                                     FormatCount(report.indexes_to_rebuild.size(), "shard"))});
  return ExitCode::kNeedsAttention;
}

}  // namespace

Command VerifyCommand() {
  const auto flags = std::make_shared<SetFlags>();
  return {.name = "verify",
          .summary = "Check every shard; exit 0 if whole, 1 if repairable, 2 if lost",
          .examples = {"parityctl verify shards",
                       "parityctl verify raw --raw --code=isal-cauchy8 --data=6 --parity=3",
                       "parityctl verify raw --raw --data=6 --parity=3"},
          .flags = flags->GetFlags(),
          .check_usage = [flags](const Context&) { return flags->CheckUsage(); },
          .run = [flags](const Context& context) { return RunVerify(context, *flags); }};
}

}  // namespace parityd::cli
