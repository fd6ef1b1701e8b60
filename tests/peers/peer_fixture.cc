#include "tests/peers/peer_fixture.h"

namespace parityd::testing {

Shards PeerFixture::EncodeWithDaemon(const Code& code, const Shards& data) {
  Shards parity(code.parity_shards, Shard(data[0].size()));
  EXPECT_EQ(client_->Encode(code, std::vector<Bytes>(data.begin(), data.end()),
                            std::vector<MutableBytes>(parity.begin(), parity.end())),
            absl::OkStatus());
  return parity;
}

Shards PeerFixture::ReconstructWithDaemon(const Code& code, const Shards& stripe,
                                          const DataLoss& loss) {
  Shards reconstructed(loss.lost.size(), Shard(stripe[0].size()));
  std::vector<InputShard> inputs;
  std::vector<OutputShard> outputs;
  inputs.reserve(loss.input_indexes.size());
  outputs.reserve(loss.lost.size());
  for (const uint32_t index : loss.input_indexes) inputs.push_back({index, stripe[index]});
  for (size_t i = 0; i < reconstructed.size(); ++i)
    outputs.push_back({loss.lost[i], reconstructed[i]});
  EXPECT_EQ(client_->Reconstruct(code, inputs, outputs), absl::OkStatus());
  return reconstructed;
}

Shards PeerFixture::JoinShards(Shards data, const Shards& parity) {
  data.append_range(parity);
  return data;
}

}  // namespace parityd::testing
