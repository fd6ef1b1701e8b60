#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <random>

#include "parityd/client.h"
#include "tests/peers/data_loss.h"
#include "tests/support/stripes.h"
#include "tests/support/test_daemon.h"

namespace parityd::testing {

// Codes whole shards through the client library and a daemon.
class PeerFixture : public ::testing::Test {
 protected:
  Shards EncodeWithDaemon(const Code& code, const Shards& data);
  // Sends only the input shards of `loss`.
  Shards ReconstructWithDaemon(const Code& code, const Shards& stripe, const DataLoss& loss);

  static Shards JoinShards(Shards data, const Shards& parity);

  std::mt19937_64 random_{1};

 private:
  TestDaemon daemon_{{.devices = "cpu"},
                     {.resources = {.memory_bytes = ServerResources::kMinMemoryBytes}}};
  std::unique_ptr<Client> client_ = daemon_.Connect();
};

}  // namespace parityd::testing
