// Parses the command line and runs one command.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/cli/output.h"
#include "common/units.h"

namespace parityd::cli {
namespace {

CLI::Option* AddOption(CLI::App& app, const Flag& flag, bool* value) {
  return app.add_flag(flag.name, *value, flag.help);
}

CLI::Option* AddOption(CLI::App& app, const Flag& flag, std::string* value) {
  return app.add_option(flag.name, *value, flag.help)->capture_default_str();
}

CLI::Option* AddOption(CLI::App& app, const Flag& flag, std::vector<std::string>* values) {
  return app.add_option(flag.name, *values, flag.help);
}

CLI::Option* AddOption(CLI::App& app, const Flag& flag, Trimmed value) {
  return AddOption(app, flag, value.text)->transform([](std::string text) {
    absl::StripAsciiWhitespace(&text);
    return text;
  });
}

CLI::Option* AddOption(CLI::App& app, const Flag& flag, Choice* value) {
  const auto parse = [value, name = flag.name](const CLI::results_t& texts) {
    const auto found = std::ranges::find(
        value->words, absl::AsciiStrToLower(absl::StripAsciiWhitespace(texts.front())));
    if (found == value->words.end()) {
      throw CLI::ValidationError(absl::StrCat(name, " is ", Quote(texts.front()),
                                              "; expected one of ",
                                              absl::StrJoin(value->words, ", ")));
    }
    value->chosen = found - value->words.begin();
    return true;
  };
  return app.add_option(flag.name, parse, flag.help)
      ->type_name(absl::StrJoin(value->words, "|"))
      ->default_str(value->word());
}

absl::Duration ParseTimeOrThrow(const std::string& name, const std::string& text) {
  const std::optional<absl::Duration> time = ParseTime(text);
  if (time && *time != absl::InfiniteDuration()) return *time;
  throw CLI::ValidationError(absl::StrCat(name, " is ", Quote(text), "; expected ", kTimeExample));
}

CLI::Option* AddOption(CLI::App& app, const Flag& flag, absl::Duration* value) {
  const auto parse = [value, name = flag.name](const CLI::results_t& texts) {
    *value = ParseTimeOrThrow(name, texts.front());
    return true;
  };
  return app.add_option(flag.name, parse, flag.help)
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(*value));
}

CLI::Option* AddOption(CLI::App& app, const Flag& flag, TimeLimit* value) {
  return app.add_flag(flag.name, flag.help)
      ->each([value, name = flag.name](const std::string& text) {
        // CLI11's value for a flag without an argument.
        value->limit = text == "true" ? value->default_limit : ParseTimeOrThrow(name, text);
      });
}

CLI::Option* AddOption(CLI::App& app, const Flag& flag, double* value) {
  const auto parse = [value](const CLI::results_t& texts) {
    return absl::SimpleAtod(texts.front(), value);
  };
  return app.add_option(flag.name, parse, flag.help)
      ->type_name("NUMBER")
      ->default_str(absl::StrCat(*value));
}

// CLI11's own conversion would parse 010 as octal.
CLI::Option* AddOption(CLI::App& app, const Flag& flag, uint32_t* value) {
  const auto parse = [value](const CLI::results_t& texts) {
    return absl::SimpleAtoi(texts.front(), value);
  };
  return app.add_option(flag.name, parse, flag.help)
      ->type_name("NUMBER")
      ->default_str(*value == 0 ? "" : absl::StrCat(*value));
}

CLI::Option* AddOption(CLI::App& app, const Flag& flag, ByteSize* value) {
  const auto parse = [value, name = flag.name](const CLI::results_t& texts) {
    const std::optional<uint64_t> bytes = ParseSize(texts.front());
    if (!bytes) {
      throw CLI::ValidationError(
          absl::StrCat(name, " is ", Quote(texts.front()), "; expected ", kSizeExample));
    }
    value->bytes = *bytes;
    return true;
  };
  return app.add_option(flag.name, parse, flag.help)
      ->type_name("SIZE")
      ->default_str(value->bytes == 0 ? "" : FormatBytes(value->bytes));
}

std::string FormatExamples(const std::vector<std::string>& examples) {
  return absl::StrCat("Examples:\n  ", absl::StrJoin(examples, "\n  "));
}

void AddFlags(CLI::App& app, const std::vector<Flag>& flags) {
  for (const Flag& flag : flags) {
    std::visit([&](auto value) { AddOption(app, flag, value)->required(flag.required); },
               flag.value);
  }
}

void AddCommand(CLI::App& app, const Command& command, Context& context) {
  CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
  AddFlags(subcommand, command.flags);
  AddFlags(subcommand, context.Flags());
  subcommand.footer(FormatExamples(command.examples));
}

ExitCode ReportBadUsage(const std::string& message) {
  PrintNote(absl::StrCat(message, " (see --help)"));
  return ExitCode::kUsage;
}

ExitCode RunCommand(const Command& command, const Context& context) {
  absl::Status usage = context.CheckUsage();
  if (command.check_usage) usage.Update(command.check_usage(context));
  if (!usage.ok()) return ReportBadUsage(std::string(usage.message()));
  const absl::StatusOr<ExitCode> result = command.run(context);
  if (!result.ok()) {
    const std::string message(result.status().message());
    PrintNote(message);
    if (context.json) PrintJsonOnOneLine(Json{{"error", message}});
    return ExitCode::kFailure;
  }
  if (!std::cout.flush()) {
    PrintNote("cannot write to standard output");
    return ExitCode::kFailure;
  }
  return *result;
}

ExitCode Main(int argc, char** argv) {
  Context context = Context::FromEnvironment();
  CLI::App app("Erasure-codes files with a parityd daemon and reports its status.", "parityctl");
  app.set_version_flag("--version", "parityctl " PARITYD_VERSION);
  app.require_subcommand(0, 1);
  AddFlags(app, context.Flags());

  const std::vector<Command> commands = ListCommands();
  std::vector<std::string> examples;
  for (const Command& command : commands) {
    AddCommand(app, command, context);
    examples.push_back(command.examples.front());
  }
  app.footer(FormatExamples(examples));

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return ExitCode::kSuccess;
  } catch (const CLI::ParseError& error) {
    return ReportBadUsage(error.what());
  }
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name)) return RunCommand(command, context);
  }
  std::cerr << app.help();
  return ExitCode::kUsage;
}

}  // namespace
}  // namespace parityd::cli

int main(int argc, char** argv) {
  // Turns a file size limit into a write error, like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  // parityctl reports each error itself, in one line.
  setenv("GRPC_VERBOSITY", "NONE", /*overwrite=*/0);
  try {
    return static_cast<int>(parityd::cli::Main(argc, argv));
  } catch (const std::exception& error) {
    std::cerr << "parityctl: " << error.what() << '\n';
    return static_cast<int>(parityd::cli::ExitCode::kFailure);
  }
}
