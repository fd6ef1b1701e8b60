// A subcommand. To add one, write a function that returns a Command, declare it at the end
// of this file and list it in command.cc.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/context.h"
#include "client/cli/flag.h"

namespace parityd::cli {

enum class ExitCode {
  kSuccess = 0,
  kNeedsAttention = 1,  // The set needs repair, or the daemon is unhealthy.
  kLost = 2,
  kFailure = 3,
  kUsage = 64,
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<std::string> examples;
  std::vector<Flag> flags;
  // Optional. Validates the flags before `run`; an error exits with kUsage.
  std::function<absl::Status(const Context&)> check_usage;
  // An error is printed as one line, and exits with kFailure.
  std::function<absl::StatusOr<ExitCode>(const Context&)> run;
};

std::vector<Command> ListCommands();

Command EncodeCommand();
Command DecodeCommand();
Command VerifyCommand();
Command RepairCommand();
Command HealthCommand();
Command DoctorCommand();
Command TopCommand();
Command DevicesCommand();
Command StatsCommand();
Command CodesCommand();
Command BenchCommand();
Command CompletionCommand();

}  // namespace parityd::cli
