// The text and JSON reports of the file commands.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "client/cli/command.h"
#include "client/cli/formats/shard_set/restore_pass.h"
#include "client/cli/output.h"

namespace parityd::cli {

Json SetToJson(const Layout& layout, const std::optional<Digest>& content_hash);

using LinePrinter = void (*)(std::string_view);

struct Outcome {
  // The last line of text is "state: summary".
  std::string state;
  std::string summary;
  Json extra_fields = Json::object();
  LinePrinter print_line = PrintLine;
};

// Prints the findings, then the outcome.
void PrintReport(const Context& context, const ShardSet& set, const IntegrityReport& report,
                 const Outcome& outcome);

// For a report that is lost or a code mismatch. If an unreadable file may hold the missing blocks,
// the loss is not established, and the result is an error that names the file.
absl::StatusOr<ExitCode> ReportUnrestorableSet(const Context& context, const ShardSet& set,
                                               const IntegrityReport& report,
                                               LinePrinter print_line = PrintNote);

}  // namespace parityd::cli
