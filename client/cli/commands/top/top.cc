// parityctl top: prints the daemon's activity at intervals.
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cli/command.h"
#include "client/cli/commands/replies.h"
#include "client/cli/commands/top/frame.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

struct TopFlags {
  absl::Duration interval = absl::Seconds(1);
  uint32_t count = 0;
};

// Replaces `previous` with the new sample.
absl::StatusOr<Frame> FetchFrame(Client& client, v1::GetStatsResponse& previous) {
  ASSIGN_OR_RETURN(auto stats, client.GetStats(kInfoCallOptions));
  auto activity = Activity::Compute(previous, stats);
  previous = stats;
  if (!activity)
    return absl::AbortedError("counters reset: the daemon restarted or another one responded");
  ASSIGN_OR_RETURN(auto health, client.GetHealth(kInfoCallOptions));
  return Frame{std::move(health), std::move(stats), *std::move(activity)};
}

void PrintFrame(const Context& context, const std::string& address,
                const absl::StatusOr<Frame>& frame) {
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3S%Ez", absl::Now(), absl::LocalTimeZone());
  const std::string error(frame.status().message());
  if (context.json) {
    Json json = {{"time", time}};
    json.update(frame.ok() ? frame->ToJson() : Json{{"error", error}});
    return PrintJsonOnOneLine(json);
  }
  // No terminal mode changes, so a signal needs no cleanup.
  constexpr char kClearScreen[] = "\033[H\033[J";
  const bool in_place = IsSmartTerminal(STDOUT_FILENO);
  if (in_place) std::cout << kClearScreen;
  PrintLine(absl::StrCat(address, " at ", time));
  frame.ok() ? frame->Print() : PrintLine(error);
  if (!in_place) PrintLine("");
}

absl::Status CheckUsage(const Context& context, const TopFlags& flags) {
  if (flags.interval < absl::Milliseconds(10)) {
    return InvalidArgument("--interval is %s; expected at least 10ms",
                           absl::FormatDuration(flags.interval));
  }
  return CheckSingleServer(context);
}

absl::StatusOr<ExitCode> RunTop(const Context& context, const TopFlags& flags) {
  ASSIGN_OR_RETURN(const auto client, context.Connect());
  ASSIGN_OR_RETURN(v1::GetStatsResponse previous, client->GetStats(kInfoCallOptions));
  bool last_frame_ok = true;
  // Keeps running through an outage.
  for (uint32_t frame_count = 0; (flags.count == 0 || frame_count < flags.count) && std::cout;
       ++frame_count) {
    absl::SleepFor(flags.interval);
    const absl::StatusOr<Frame> frame = FetchFrame(*client, previous);
    PrintFrame(context, client->address(), frame);
    std::cout.flush();
    last_frame_ok = frame.ok();
  }
  return last_frame_ok ? ExitCode::kSuccess : ExitCode::kFailure;
}

}  // namespace

Command TopCommand() {
  const auto flags = std::make_shared<TopFlags>();
  return {.name = "top",
          .summary = "Monitor throughput, queue size, latency and devices",
          .examples = {"parityctl top", "parityctl top --interval=10s --count=6 --json"},
          .flags = {{"--interval", "Time between frames", &flags->interval},
                    {"--count", "Exit after this many frames (default: never)", &flags->count}},
          .check_usage = [flags](const Context& context) { return CheckUsage(context, *flags); },
          .run = [flags](const Context& context) { return RunTop(context, *flags); }};
}

}  // namespace parityd::cli
