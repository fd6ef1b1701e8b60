#include "client/cli/command.h"

namespace parityd::cli {

std::vector<Command> ListCommands() {
  return {
      EncodeCommand(), DecodeCommand(), VerifyCommand(), RepairCommand(),
      HealthCommand(), DoctorCommand(), TopCommand(),    DevicesCommand(),
      StatsCommand(),  CodesCommand(),  BenchCommand(),  CompletionCommand(),
  };
}

}  // namespace parityd::cli
