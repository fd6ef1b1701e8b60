// parityd and the installed Jerasure and ISA-L encode identically and decode each other's stripes.
#include "absl/strings/str_format.h"
#include "tests/peers/peer.h"
#include "tests/peers/peer_fixture.h"

namespace parityd::testing {
namespace {

struct Shape {
  uint32_t k;
  uint32_t m;
  size_t shard_bytes;
};

Shards ApplyProduct(const Product& product, Shards inputs, size_t output_count) {
  const size_t bytes = inputs[0].size();
  Shards outputs(output_count, Shard(bytes));
  std::vector<uint8_t*> pointers;
  for (Shard& shard : inputs) pointers.push_back(shard.data());
  for (Shard& shard : outputs) pointers.push_back(shard.data());
  product(pointers, bytes);
  return outputs;
}

class LibrariesTest : public PeerFixture {
 protected:
  // Appends as many random shapes as `shapes` has.
  std::vector<Shape> AddRandomShapes(std::vector<Shape> shapes, size_t size_multiple) {
    const auto random_up_to = [&](uint32_t max_value) -> uint32_t {
      return 1 + random_() % max_value;
    };
    for (size_t remaining = shapes.size(); remaining > 0; --remaining) {
      shapes.push_back({random_up_to(100), random_up_to(60),
                        random_up_to(4096 / size_multiple) * size_multiple});
    }
    return shapes;
  }

  void ExpectNativeCodeAgrees(const Peer& peer, const Shape& shape) {
    ExpectAgreement(peer, {peer.code, shape.k, shape.m}, peer.generator(shape.k, shape.m),
                    shape.shard_bytes);
  }

  // A random matrix may be singular for an erasure pattern; with this seed none is.
  void ExpectRandomMatrixAgrees(const Peer& peer, const char* name, int bits, const Shape& shape) {
    Code code{name, shape.k, shape.m};
    code.matrix.resize(size_t{shape.k} * shape.m);
    for (uint32_t& entry : code.matrix) entry = random_() >> (64 - bits);
    ExpectAgreement(peer, code, code.matrix, shape.shard_bytes);
  }

 private:
  void ExpectAgreement(const Peer& peer, const Code& code, const Entries& generator,
                       size_t shard_bytes) {
    const uint32_t k = code.data_shards;
    const uint32_t m = code.parity_shards;
    SCOPED_TRACE(absl::StrFormat("%s %d+%d x %d", code.name, k, m, shard_bytes));
    const Shards data = MakeSeededShards(k, shard_bytes, random_());
    const Shards peer_parity = ApplyProduct(peer.product(k, generator), data, m);
    const Shards daemon_parity = EncodeWithDaemon(code, data);
    EXPECT_EQ(daemon_parity, peer_parity);

    const DataLoss loss(k, m, random_);
    EXPECT_EQ(ReconstructWithDaemon(code, JoinShards(data, peer_parity), loss),
              SelectShards(data, loss.lost));
    EXPECT_EQ(ApplyProduct(peer.MakeDecoder(generator, loss.input_indexes, loss.lost),
                           SelectShards(JoinShards(data, daemon_parity), loss.input_indexes),
                           loss.lost.size()),
              SelectShards(data, loss.lost));
  }
};

// The first and last parity rows are special cases, so m = 1, 2 and 3 are all tested.
TEST_F(LibrariesTest, JerasureVandermonde) {
  for (const Shape& shape : AddRandomShapes({{1, 1, 8},
                                             {1, 5, 64},
                                             {6, 1, 72},
                                             {6, 2, 1000},
                                             {6, 3, 4104},
                                             {10, 4, (1 << 20) + 8},
                                             {260, 40, 520},
                                             {20, 300, 264}},
                                            8)) {
    ExpectNativeCodeAgrees(GetJerasurePeer(16), shape);
  }
}

TEST_F(LibrariesTest, JerasureVandermondeOverBytes) {
  for (const Shape& shape : AddRandomShapes({{1, 1, 8},
                                             {6, 1, 72},
                                             {6, 2, 1000},
                                             {8, 3, 65536},
                                             {200, 56, 520},
                                             {1, 255, 264},
                                             {255, 1, 64}},
                                            8)) {
    ExpectNativeCodeAgrees(GetJerasurePeer(8), shape);
  }
}

TEST_F(LibrariesTest, JerasureWithCallerMatrix) {
  for (const Shape& shape :
       AddRandomShapes({{1, 1, 8}, {12, 4, 65544}, {300, 20, 136}, {7, 90, 1000}}, 8)) {
    ExpectRandomMatrixAgrees(GetJerasurePeer(16), "matrix16", 16, shape);
  }
}

TEST_F(LibrariesTest, IsalCauchy) {
  for (const Shape& shape : AddRandomShapes({{1, 1, 1},
                                             {6, 3, 63},
                                             {10, 4, (1 << 20) + 1},
                                             {200, 56, 4097},
                                             {255, 1, 65},
                                             {1, 255, 33},
                                             {128, 128, 1001}},
                                            1)) {
    ExpectNativeCodeAgrees(GetIsalPeer(), shape);
  }
}

// With k >= m the loss uses all parity shards, whose rows are consecutive and so never singular.
TEST_F(LibrariesTest, IsalVandermonde) {
  for (const Shape& shape : {Shape{1, 1, 1},
                             {8, 3, 65537},
                             {21, 4, 4097},
                             {4, 21, 63},
                             {3, 253, 33},
                             {255, 1, 65},
                             {6, 5, 100},
                             {200, 56, 1031},
                             {128, 128, 101}}) {
    ExpectNativeCodeAgrees(GetIsalVandermondePeer(), shape);
  }
}

TEST_F(LibrariesTest, IsalWithCallerMatrix) {
  for (const Shape& shape :
       AddRandomShapes({{1, 1, 1}, {12, 4, 65537}, {200, 20, 131}, {7, 90, 1001}}, 1)) {
    ExpectRandomMatrixAgrees(GetIsalPeer(), "matrix8", 8, shape);
  }
}

}  // namespace
}  // namespace parityd::testing
