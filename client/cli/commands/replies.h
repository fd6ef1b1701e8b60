// Helpers for the commands that print a daemon's status.
#pragma once

#include <google/protobuf/message.h>

#include <string>

#include "client/cli/context.h"
#include "client/cli/output.h"
#include "parityd/client.h"

namespace parityd::cli {

// For InfoService calls, which a healthy daemon answers immediately.
inline const CallOptions kInfoCallOptions = {.timeout = absl::Seconds(10)};

// Rejects a list in --server, for which the response would come from an arbitrary daemon.
absl::Status CheckSingleServer(const Context& context);

// Uses the .proto field names and includes zero-valued fields.
absl::Status PrintMessageAsJson(const google::protobuf::Message& reply);

// "serving", "serving, degraded" or "not serving".
Cell MakeHealthCell(const v1::GetHealthResponse& health);
// Prints "STATE: SUMMARY (parityd VERSION)".
void PrintHealth(const v1::GetHealthResponse& health);

// The state of a device that is in use.
Cell MakeStateCell(const std::string& state);

}  // namespace parityd::cli
