// parityctl health: reports the serving state of one or more daemons.
#include <algorithm>
#include <future>

#include "absl/time/clock.h"
#include "client/cli/command.h"
#include "client/cli/commands/replies.h"
#include "common/rpc/address.h"
#include "common/status_macros.h"
#include "common/units.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::cli {
namespace {

using HealthResult = absl::StatusOr<v1::GetHealthResponse>;

struct HealthFlags {
  std::vector<std::string> addresses;
  TimeLimit wait = {.default_limit = absl::Minutes(1)};
};

struct HealthQuery {
  std::vector<std::string> addresses;
  absl::Duration timeout;
};

absl::StatusOr<HealthQuery> ParseHealthQuery(const Context& context, const HealthFlags& flags) {
  HealthQuery query = {.timeout = flags.wait.limit.value_or(absl::ZeroDuration())};
  std::vector<std::string> lists;
  for (const std::string& argument : flags.addresses) {
    // An optional value must follow "=", so the 30 of "--wait 30" is parsed as an address.
    if (const auto time = ParseTime(argument); time && flags.wait.limit) {
      query.timeout = *time;
    } else {
      lists.push_back(argument);
    }
  }
  if (lists.empty() && context.client.address.empty()) {
    query.addresses = {""};  // The default, which each attempt resolves again.
    return query;
  }
  if (lists.empty()) lists = {context.client.address};
  for (const std::string& list : lists) {
    query.addresses.append_range(SplitAddresses(list));
  }
  if (std::ranges::contains(query.addresses, "")) {
    return absl::InvalidArgumentError("an address is empty; expected HOST:PORT or unix:PATH");
  }
  return query;
}

HealthResult FetchHealth(const ClientOptions& options) {
  ASSIGN_OR_RETURN(const auto client, Client::Connect(options));
  return client->GetHealth(kInfoCallOptions);
}

HealthResult PollUntilServing(ClientOptions options, const std::string& address,
                              absl::Time deadline) {
  options.address = address;
  options.connections = 1;
  for (;; absl::SleepFor(absl::Milliseconds(100))) {
    HealthResult result = FetchHealth(options);
    const bool should_retry = result.ok() ? !result->serving()
                                          : absl::IsUnavailable(result.status()) ||
                                                absl::IsDeadlineExceeded(result.status());
    if (!should_retry || absl::Now() >= deadline) return result;
  }
}

ExitCode GetHealthExitCode(const HealthResult& result) {
  if (!result.ok()) return ExitCode::kFailure;
  return result->serving() ? ExitCode::kSuccess : ExitCode::kNeedsAttention;
}

absl::Status PrintHealthResult(const Context& context, const HealthResult& result) {
  RETURN_IF_ERROR(result.status());
  if (context.json) return PrintMessageAsJson(*result);
  PrintHealth(*result);
  return absl::OkStatus();
}

void PrintHealthTable(const Context& context, const std::vector<std::string>& addresses,
                      const std::vector<HealthResult>& results) {
  Table table = {{"ADDRESS", "STATE", "VERSION", "SUMMARY"}};
  Json daemons = Json::array();
  for (size_t i = 0; i < results.size(); ++i) {
    if (const HealthResult& result = results[i]; result.ok()) {
      table.push_back(
          {addresses[i], MakeHealthCell(*result), result->version(), result->summary()});
      daemons.push_back({{"address", addresses[i]},
                         {"serving", result->serving()},
                         {"summary", result->summary()},
                         {"on_gpu", result->on_gpu()},
                         {"version", result->version()},
                         {"degraded", result->degraded()}});
    } else {
      const std::string error(result.status().message());
      table.push_back({addresses[i], Cell("unreachable", Color::kRed), "-", error});
      daemons.push_back({{"address", addresses[i]}, {"serving", false}, {"error", error}});
    }
  }
  if (context.json) return PrintJson(Json{{"daemons", daemons}});
  PrintTable(table);
}

absl::StatusOr<ExitCode> RunHealth(const Context& context, const HealthFlags& flags) {
  ASSIGN_OR_RETURN(const HealthQuery query, ParseHealthQuery(context, flags));
  const absl::Time deadline = absl::Now() + query.timeout;
  std::vector<std::future<HealthResult>> futures;
  futures.reserve(query.addresses.size());
  for (const std::string& address : query.addresses) {
    futures.push_back(
        std::async(std::launch::async, PollUntilServing, context.client, address, deadline));
  }
  std::vector<HealthResult> results;
  ExitCode exit_code = ExitCode::kSuccess;
  for (auto& result : futures) {
    exit_code = std::max(exit_code, GetHealthExitCode(results.emplace_back(result.get())));
  }
  if (results.size() == 1) {
    RETURN_IF_ERROR(PrintHealthResult(context, results.front()));
  } else {
    PrintHealthTable(context, query.addresses, results);
  }
  return exit_code;
}

}  // namespace

Command HealthCommand() {
  const auto flags = std::make_shared<HealthFlags>();
  return {
      .name = "health",
      .summary = "Show whether daemons are serving, and on which devices",
      .examples = {"parityctl health", "parityctl health gpu1:7316 gpu2:7316 --wait=2m"},
      .flags = {{"ADDRESS", "Daemons to query (default: --server)", &flags->addresses},
                {"--wait", "Poll until all are serving, for 1m or --wait=TIME", &flags->wait}},
      .check_usage =
          [flags](const Context& context) { return ParseHealthQuery(context, *flags).status(); },
      .run = [flags](const Context& context) { return RunHealth(context, *flags); }};
}

}  // namespace parityd::cli
