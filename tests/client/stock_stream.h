// Helpers for EncodeStream, which only stock gRPC clients use.
#pragma once

#include <grpcpp/create_channel.h>

#include "parityd/v1/parityd.grpc.pb.h"
#include "tests/support/test_daemon.h"

namespace parityd::testing {

// One tile of backblaze8 1+30, whose parity is 30 copies of its data.
inline v1::EncodeStreamRequest MakeReplicationTile(size_t bytes, uint64_t tiles) {
  v1::EncodeStreamRequest request;
  request.set_shard_bytes(bytes * tiles);
  v1::Code& code = *request.mutable_tile()->mutable_code();
  code.set_name("backblaze8");
  code.set_data_shards(1);
  code.set_parity_shards(30);
  v1::Shard& shard = *request.mutable_tile()->add_shards();
  shard.set_index(0);
  shard.mutable_data()->assign(bytes, 'x');
  return request;
}

inline auto OpenStream(const TestDaemon& daemon, grpc::ClientContext& context) {
  return v1::CoderService::Stub(
             grpc::CreateChannel(daemon.address(), grpc::InsecureChannelCredentials()))
      .EncodeStream(&context);
}

}  // namespace parityd::testing
