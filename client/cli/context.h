// The flags that all commands share.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/flag.h"
#include "parityd/client.h"

namespace parityd::cli {

struct Context {
  ClientOptions client;  // An empty address selects the default.
  bool json = false;

  // Reads default values from environment variables.
  static Context FromEnvironment();

  // The flags point into this object.
  std::vector<Flag> Flags();

  absl::Status CheckUsage() const;

  absl::StatusOr<std::unique_ptr<Client>> Connect() const { return Client::Connect(client); }
};

}  // namespace parityd::cli
