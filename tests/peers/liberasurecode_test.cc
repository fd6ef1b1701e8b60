// Compares parityd with the fragments that liberasurecode writes for each of Swift's backends.
#include <erasurecode.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/strings/str_format.h"
#include "tests/peers/peer_fixture.h"

namespace parityd::testing {
namespace {

struct SegmentCase {
  uint32_t k;
  uint32_t m;
  size_t segment_bytes;
};

class LiberasurecodeTest : public PeerFixture {
 protected:
  // Swift's default segment of 1 MiB has shards of 104,858 bytes at 10+4.
  void ExpectBackendAgrees(ec_backend_id_t backend, const char* code_name) {
    for (const SegmentCase& test_case : {SegmentCase{10, 4, 1 << 20},
                                         {1, 1, 1},
                                         {6, 1, 1000},
                                         {4, 2, 4099},
                                         {3, 29, 777},
                                         {21, 4, 5000},
                                         {29, 3, 58}}) {
      ExpectSegmentAgrees(backend, code_name, test_case);
    }
  }

  void ExpectSegmentAgrees(ec_backend_id_t backend, const char* code_name,
                           const SegmentCase& test_case) {
    const auto [k, m, segment_bytes] = test_case;
    SCOPED_TRACE(absl::StrFormat("%s %d+%d, %d bytes", code_name, k, m, segment_bytes));
    ec_args arguments{.k = static_cast<int>(k), .m = static_cast<int>(m), .ct = CHKSUM_NONE};
    const int instance = liberasurecode_instance_create(backend, &arguments);
    ASSERT_GT(instance, 0);
    const Shard segment = MakeSeededShards(1, segment_bytes, random_())[0];
    char** data_fragments = nullptr;
    char** parity_fragments = nullptr;
    uint64_t fragment_bytes = 0;
    ASSERT_EQ(
        liberasurecode_encode(instance, reinterpret_cast<const char*>(segment.data()),
                              segment_bytes, &data_fragments, &parity_fragments, &fragment_bytes),
        0);
    const Shards data = StripHeaders({data_fragments, k}, fragment_bytes);
    const Shards parity = StripHeaders({parity_fragments, m}, fragment_bytes);
    liberasurecode_encode_cleanup(instance, data_fragments, parity_fragments);
    liberasurecode_instance_destroy(instance);

    const Code code{code_name, k, m};
    EXPECT_EQ(EncodeWithDaemon(code, data), parity);
    const DataLoss loss(k, m, random_);
    EXPECT_EQ(ReconstructWithDaemon(code, JoinShards(data, parity), loss),
              SelectShards(data, loss.lost));
  }

 private:
  static Shards StripHeaders(std::span<char*> fragments, size_t fragment_bytes) {
    Shards shards;
    for (const char* fragment : fragments) {
      shards.emplace_back(fragment + sizeof(fragment_header_t), fragment + fragment_bytes);
    }
    return shards;
  }
};

TEST_F(LiberasurecodeTest, BuiltInVandermonde) {
  constexpr char kCodeName[] = "liberasurecode-rs-vand16";
  ExpectBackendAgrees(EC_BACKEND_LIBERASURECODE_RS_VAND, kCodeName);
  for (uint32_t k = 1; k < EC_MAX_FRAGMENTS; ++k) {
    ExpectSegmentAgrees(EC_BACKEND_LIBERASURECODE_RS_VAND, kCodeName,
                        {k, EC_MAX_FRAGMENTS - k, 1000});
  }
}

TEST_F(LiberasurecodeTest, JerasureVandermonde) {
  ExpectBackendAgrees(EC_BACKEND_JERASURE_RS_VAND, "jerasure-rs-van16");
}

TEST_F(LiberasurecodeTest, IsalVandermonde) {
  ExpectBackendAgrees(EC_BACKEND_ISA_L_RS_VAND, "isal-vandermonde8");
}

TEST_F(LiberasurecodeTest, IsalCauchy) {
  ExpectBackendAgrees(EC_BACKEND_ISA_L_RS_CAUCHY, "isal-cauchy8");
}

}  // namespace
}  // namespace parityd::testing
