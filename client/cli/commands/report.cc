#include "client/cli/commands/report.h"

#include <array>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/formats/shard_set/shard_file.h"

namespace parityd::cli {
namespace {

std::string GetKindName(Finding::Kind kind) {
  constexpr std::array kNames = {"missing", "damaged",   "suspect",   "foreign",
                                 "foreign", "duplicate", "unreadable"};
  return kNames[static_cast<size_t>(kind)];
}

Json FindingToJson(const Finding& finding) {
  Json json = {{"kind", GetKindName(finding.kind)}};
  if (finding.index) json["index"] = *finding.index;
  if (finding.kind != Finding::Kind::kMissing) {
    json["file"] = finding.file;
    json["detail"] = finding.detail;
  }
  return json;
}

Json CodeToJson(const Code& code) {
  return {{"code", code.name},
          {"data_shards", code.data_shards},
          {"parity_shards", code.parity_shards}};
}

// Abbreviates long runs, because thousands of shards may be missing.
std::string FormatShardNames(const std::vector<uint32_t>& indexes) {
  constexpr size_t kMinRunLength = 5;
  std::vector<std::string> runs;
  for (size_t first = 0, end = 0; first < indexes.size(); first = end) {
    while (end < indexes.size() && indexes[end] - indexes[first] == end - first) ++end;
    if (end - first < kMinRunLength) end = first + 1;
    runs.push_back(FormatShardName(indexes[first]));
    if (end > first + 1) absl::StrAppend(&runs.back(), " to ", FormatShardName(indexes[end - 1]));
  }
  return absl::StrJoin(runs, ", ");
}

std::string DescribeMismatch(const ShardSet& set, const IntegrityReport& report) {
  const Layout& layout = set.layout;
  if (report.candidate_codes.empty()) {
    return absl::StrFormat(
        "the shards match no code at %d+%d; check --data and --parity, or use --code to locate "
        "corrupt shards",
        layout.data_shards, layout.parity_shards);
  }
  return absl::StrFormat("the shards match %s, not %s", DescribeCodes(report.candidate_codes),
                         DescribeCode({set.has_code() ? layout.code : "a code at",
                                       layout.data_shards, layout.parity_shards}));
}

void PrintJsonReport(const ShardSet& set, const IntegrityReport& report, const Outcome& outcome) {
  Json json = {{"state", outcome.state}, {"summary", outcome.summary}};
  if (set.is_found()) json["set"] = SetToJson(set.layout, set.content_hash);
  json["shards_needed"] = report.shards_needed;
  // Without a stated code, the only match is not an alternative.
  const bool is_identified = !set.has_code() && report.candidate_codes.size() == 1;
  json["confirmed"] = is_identified ? report.is_cross_checked() : report.is_confirmed();
  for (const Code& code : report.candidate_codes) json["candidates"].push_back(CodeToJson(code));
  json["findings"] = Json::array();
  for (const Finding& finding : report.findings) json["findings"].push_back(FindingToJson(finding));
  json.update(outcome.extra_fields);
  PrintJson(json);
}

void PrintTextReport(const ShardSet& set, const IntegrityReport& report, const Outcome& outcome) {
  std::vector<uint32_t> missing_indexes;
  for (const Finding& finding : report.findings) {
    if (finding.kind == Finding::Kind::kMissing) {
      missing_indexes.push_back(*finding.index);
    } else {
      outcome.print_line(absl::StrFormat("%s: %s: %s", GetKindName(finding.kind),
                                         Quote(finding.file), finding.detail));
    }
  }
  if (!missing_indexes.empty()) outcome.print_line("missing: " + FormatShardNames(missing_indexes));
  if (!report.is_lost() && !report.is_code_mismatch) {
    if (report.lacks_spare) outcome.print_line("unconfirmed: no spare shard");
    if (report.unchecked_index) {
      outcome.print_line("unconfirmed: no spare shard checks " +
                         FormatShardName(*report.unchecked_index));
    }
    if (set.has_code() && !report.candidate_codes.empty()) {
      outcome.print_line("unconfirmed: the shards also match " +
                         DescribeCodes(report.candidate_codes));
    }
  }
  outcome.print_line(absl::StrCat(outcome.state, ": ", outcome.summary));
}

}  // namespace

Json SetToJson(const Layout& layout, const std::optional<Digest>& content_hash) {
  Json json = CodeToJson({layout.code, layout.data_shards, layout.parity_shards});
  if (layout.code.empty()) json.erase("code");
  json["shard_bytes"] = layout.shard_bytes;
  if (content_hash) {
    json["file_bytes"] = layout.file_bytes;
    json["content_hash"] = FormatHex(*content_hash);
    json["id"] = ComputeSetId(layout, *content_hash);
  }
  return json;
}

void PrintReport(const Context& context, const ShardSet& set, const IntegrityReport& report,
                 const Outcome& outcome) {
  if (context.json) {
    PrintJsonReport(set, report, outcome);
  } else {
    PrintTextReport(set, report, outcome);
  }
}

absl::StatusOr<ExitCode> ReportUnrestorableSet(const Context& context, const ShardSet& set,
                                               const IntegrityReport& report,
                                               LinePrinter print_line) {
  if (report.is_code_mismatch) {
    PrintReport(
        context, set, report,
        {.state = "mismatch", .summary = DescribeMismatch(set, report), .print_line = print_line});
    return ExitCode::kNeedsAttention;
  }
  std::vector<Finding> unread_files = report.findings;
  std::erase_if(unread_files, [](const Finding& finding) {
    return finding.kind != Finding::Kind::kUnreadable &&
           finding.kind != Finding::Kind::kOtherVersion;
  });
  if (!unread_files.empty()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("too few usable shards, but %s could not be read; %s: %s",
                        FormatCount(unread_files.size(), "file"), Quote(unread_files.front().file),
                        unread_files.front().detail));
  }
  PrintReport(context, set, report,
              {.state = "lost", .summary = report.loss_reason, .print_line = print_line});
  return ExitCode::kLost;
}

}  // namespace parityd::cli
