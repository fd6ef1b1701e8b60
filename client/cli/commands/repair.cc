// parityctl repair: rebuilds missing and damaged shards.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/cli/commands/report.h"
#include "client/cli/commands/set_flags.h"
#include "client/cli/formats/shard_set/restore.h"
#include "client/cli/formats/shard_set/shard_file.h"
#include "client/cli/formats/shard_set/shard_rebuilder.h"
#include "client/cli/io/directory_lock.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

struct RepairFlags {
  SetFlags set = {.priority = PriorityFlag(Priority::kBackground)};
  bool force = false;
};

absl::Status CheckRepairUsage(const RepairFlags& flags) {
  RETURN_IF_ERROR(flags.set.CheckUsage());
  // The code is never inferred for a write, because raw shards cannot always refute a wrong one.
  if (flags.set.raw && flags.set.code.name.empty()) {
    return absl::InvalidArgumentError("--raw requires --code; verify lists the codes that match");
  }
  return absl::OkStatus();
}

// A suspect shard blocks the missing ones too, because they depend on the same correction.
bool RequiresForce(const IntegrityReport& report) {
  return !report.is_confirmed() ||
         std::ranges::contains(report.findings, Finding::Kind::kSuspect, &Finding::kind);
}

Outcome DescribeRepair(const ShardSet& set, const std::vector<RebuiltShard>& shards) {
  Outcome outcome = {.state = shards.empty() ? "whole" : "repaired",
                     .summary = absl::StrCat(DescribeSet(set.layout, set.content_hash), ", wrote ",
                                             FormatCount(shards.size(), "shard"))};
  Json& written = outcome.extra_fields["written"] = Json::array();
  for (const auto& [index, name, backup] : shards) {
    written.push_back({{"index", index}, {"file", name}});
    if (name != FormatShardName(index)) {
      absl::StrAppendFormat(&outcome.summary, ", shard %d as %s", index, Quote(name));
    }
    if (backup) {
      written.back()["backup"] = backup->native();
      absl::StrAppend(&outcome.summary, ", kept ", Quote(backup->native()));
    }
  }
  return outcome;
}

// Repeats RebuildShards while it leaves shards unwritten. Each round verifies the set again,
// because the previous one has replaced some of its sources.
absl::StatusOr<RebuildResult> RebuildInRounds(const Coder& coder, ThreadPool& pool,
                                              const RepairFlags& flags, const ShardSet& set,
                                              const IntegrityReport& report) {
  ASSIGN_OR_RETURN(RebuildResult result, RebuildShards(coder, pool, set, report));
  while (result.is_partial) {
    ASSIGN_OR_RETURN(ShardSet next_set, flags.set.FindShardSet(coder.client, pool));
    ASSIGN_OR_RETURN(const IntegrityReport next_report, VerifySet(coder, pool, next_set));
    if (next_report.is_lost() || next_report.is_code_mismatch ||
        (RequiresForce(next_report) && !flags.force) ||
        next_report.indexes_to_rebuild.size() + result.written.size() >
            report.indexes_to_rebuild.size()) {
      return absl::AbortedError(absl::StrCat("the shards changed during the repair; wrote ",
                                             FormatCount(result.written.size(), "shard")));
    }
    const std::vector<RebuiltShard> written = std::move(result.written);
    ASSIGN_OR_RETURN(result, RebuildShards(coder, pool, next_set, next_report));
    result.written.insert(result.written.begin(), written.begin(), written.end());
  }
  return result;
}

absl::StatusOr<ExitCode> RunRepair(const Context& context, const RepairFlags& flags) {
  ASSIGN_OR_RETURN(const auto client, context.Connect());
  // A read-only directory cannot be locked, which matters only if a shard must be written.
  const auto lock = DirectoryLock::Acquire(flags.set.directory);
  if (absl::IsAborted(lock.status())) return lock.status();
  if (lock.ok()) RETURN_IF_ERROR(RemoveRepairLeftovers(flags.set.directory));

  const Coder coder = {*client, flags.set.priority.value()};
  ThreadPool pool;
  ASSIGN_OR_RETURN(ShardSet set, flags.set.FindShardSet(*client, pool));
  ASSIGN_OR_RETURN(const IntegrityReport report, VerifySet(coder, pool, set));
  if (report.is_lost() || report.is_code_mismatch) {
    return ReportUnrestorableSet(context, set, report);
  }
  if (RequiresForce(report) && !flags.force) {
    PrintReport(context, set, report,
                {.state = "repairable",
                 .summary = "nothing written; check the flags, then use --force",
                 .print_line = PrintNote});
    return ExitCode::kNeedsAttention;
  }

  RebuildResult result;
  if (!report.indexes_to_rebuild.empty()) {
    RETURN_IF_ERROR(lock.status());
    ASSIGN_OR_RETURN(result, RebuildInRounds(coder, pool, flags, set, report));
  }
  if (!result.errors.empty()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("wrote %d of %s; %s", result.written.size(),
                        FormatCount(report.indexes_to_rebuild.size(), "shard"),
                        absl::StrJoin(result.errors, "; ")));
  }
  PrintReport(context, set, report, DescribeRepair(set, result.written));
  return ExitCode::kSuccess;
}

}  // namespace

Command RepairCommand() {
  const auto flags = std::make_shared<RepairFlags>();
  Command command = {
      .name = "repair",
      .summary = "Rebuild missing and damaged shards",
      .examples = {"parityctl repair shards",
                   "parityctl repair raw --raw --code=isal-cauchy8 --data=6 --parity=3"},
      .flags = flags->set.GetFlags(),
      .check_usage = [flags](const Context&) { return CheckRepairUsage(*flags); },
      .run = [flags](const Context& context) { return RunRepair(context, *flags); }};
  command.flags.push_back(
      {"--force", "With --raw: write unconfirmed shards and replace suspect ones", &flags->force});
  return command;
}

}  // namespace parityd::cli
