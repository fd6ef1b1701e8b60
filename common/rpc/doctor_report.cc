#include "common/rpc/doctor_report.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/terminal.h"

namespace parityd {
namespace {

constexpr int kVerdictWidth = 8;

std::string FormatVerdict(v1::Verdict verdict, int width = 0) {
  const auto colorize = [&](const char* word, Color color) {
    return ColorizeText(absl::StrFormat("%-*s", width, word), color);
  };
  switch (verdict) {
    case v1::VERDICT_OK:
      return colorize("ok", Color::kGreen);
    case v1::VERDICT_NOTE:
      return colorize("note", Color::kPlain);
    case v1::VERDICT_WARNING:
      return colorize("warning", Color::kYellow);
    default:
      return colorize("failed", Color::kRed);
  }
}

// `detail` may have several lines, such as a compiler log.
void AppendRows(std::string& text, std::string verdict, std::string label,
                const std::string& detail) {
  for (const absl::string_view line : absl::StrSplit(detail, '\n', absl::SkipWhitespace())) {
    absl::StrAppendFormat(&text, "  %-*s %-17s %s\n", kVerdictWidth, verdict, EscapeControls(label),
                          EscapeControls(std::string(line)));
    verdict.clear();
    label.clear();
  }
}

}  // namespace

v1::Finding MakeFinding(v1::Verdict verdict, const std::string& detail, const std::string& remedy) {
  v1::Finding finding;
  finding.set_verdict(verdict);
  finding.set_detail(detail);
  finding.set_remedy(remedy);
  return finding;
}

void SetOverallVerdict(v1::ExamineResponse& report) {
  v1::Verdict worst = v1::VERDICT_OK;
  for (const v1::Subject& subject : report.subjects()) {
    for (const v1::Finding& finding : subject.findings())
      worst = std::max(worst, finding.verdict());
  }
  report.set_verdict(worst == v1::VERDICT_NOTE ? v1::VERDICT_OK : worst);
}

std::string FormatReport(const v1::ExamineResponse& report) {
  std::string text;
  for (const v1::Subject& subject : report.subjects()) {
    const std::string name = subject.name().empty() ? "" : ": " + subject.name();
    absl::StrAppend(&text, EscapeControls(subject.id() + name), "\n");
    for (const v1::Finding& finding : subject.findings()) {
      AppendRows(text, FormatVerdict(finding.verdict(), kVerdictWidth), finding.probe(),
                 finding.detail());
      AppendRows(text, "", "remedy:", finding.remedy());
    }
    text += '\n';
  }
  return absl::StrCat(text, "verdict: ", FormatVerdict(report.verdict()), "\n");
}

}  // namespace parityd
