#include "client/cli/commands/replies.h"

#include <google/protobuf/util/json_util.h>

#include <iostream>

#include "absl/strings/str_format.h"
#include "common/rpc/address.h"
#include "common/status_macros.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::cli {

absl::Status CheckSingleServer(const Context& context) {
  if (SplitAddresses(context.client.address).size() == 1) return absl::OkStatus();
  return InvalidArgument("--server is %s; this command requires one address",
                         Quote(context.client.address));
}

absl::Status PrintMessageAsJson(const google::protobuf::Message& reply) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(reply, &json, options);
  if (!status.ok()) return absl::InternalError("cannot print JSON: " + status.ToString());
  std::cout << json;
  return absl::OkStatus();
}

Cell MakeHealthCell(const v1::GetHealthResponse& health) {
  if (!health.serving()) return {"not serving", Color::kRed};
  if (health.degraded()) return {"serving, degraded", Color::kYellow};
  return {"serving", Color::kGreen};
}

void PrintHealth(const v1::GetHealthResponse& health) {
  const Cell state = MakeHealthCell(health);
  std::cout << ColorizeText(state.text, state.color);
  PrintLine(absl::StrFormat(": %s (parityd %s)", health.summary(), health.version()));
}

Cell MakeStateCell(const std::string& state) {
  if (state == "out of service") return {state, Color::kRed};
  return {state, state == "in service" ? Color::kGreen : Color::kPlain};
}

}  // namespace parityd::cli
