// parityctl completion: a bash script made from the commands' own declarations.
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"

namespace parityd::cli {
namespace {

// Bash makes three words of --flag=value. Where nothing is offered, it completes file names.
constexpr char kScript[] = R"bash(# Bash completion for parityctl, made by `parityctl completion`.
_parityctl() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}
  local commands='%s' command='' offers='' earlier
  for earlier in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ -z $command && " $commands " == *" $earlier "* ]]; then command=$earlier; fi
  done
  if [[ $word == = ]]; then
    word=''
  elif [[ $before == = ]]; then
    before=${COMP_WORDS[COMP_CWORD - 2]}
  fi
  if [[ $word == -* ]]; then
    case $command in
%s      *) offers='--version' ;;
    esac
    offers+=' --help %s'
  else
    case "$command $before" in
%s      ' '*) offers=$commands ;;
    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$word")
}
complete -o default -F _parityctl parityctl
)bash";

std::string NamedFlags(const std::vector<Flag>& flags) {
  std::vector<std::string> names;
  for (const Flag& flag : flags) {
    if (flag.name.starts_with("--")) names.push_back(flag.name);
  }
  return absl::StrJoin(names, " ");
}

std::string Offer(const std::string& situation, const std::string& words) {
  return absl::StrFormat("      '%s') offers='%s' ;;\n", situation, words);
}

std::string BashScript() {
  std::vector<std::string> commands;
  std::string flag_cases;
  std::string value_cases;
  for (const Command& command : AllCommands()) {
    commands.push_back(command.name);
    flag_cases += Offer(command.name, NamedFlags(command.flags));
    for (const Flag& flag : command.flags) {
      const auto* choice = std::get_if<Choice*>(&flag.value);
      if (choice == nullptr) continue;
      const std::string& before = flag.name.starts_with("--") ? flag.name : command.name;
      value_cases +=
          Offer(absl::StrCat(command.name, " ", before), absl::StrJoin((*choice)->words, " "));
    }
  }
  Context context;
  const std::vector<Flag> shared = context.Flags();
  for (const Flag& flag : shared) {
    // Its value may come before the command's name.
    if (!std::holds_alternative<bool*>(flag.value)) value_cases += Offer(" " + flag.name, "");
  }
  return absl::StrFormat(kScript, absl::StrJoin(commands, " "), flag_cases, NamedFlags(shared),
                         value_cases);
}

}  // namespace

Command CompletionCommand() {
  const auto shell = std::make_shared<Choice>(Choice{{"bash"}});
  return {
      .name = "completion",
      .summary = "Print a script that completes commands and flags in bash",
      .examples = {"parityctl completion > ~/.local/share/bash-completion/completions/parityctl"},
      .flags = {{"SHELL", "The shell", shell.get()}},
      .run = [shell](const Context&) {
        std::cout << BashScript();
        return ExitCode::kSuccess;
      }};
}

}  // namespace parityd::cli
