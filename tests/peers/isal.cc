#include <isa-l/erasure_code.h>

#include <stdexcept>

#include "tests/peers/peer.h"

namespace parityd::testing {
namespace {

template <void (*FillMatrix)(unsigned char*, int, int)>
Entries MakeGenerator(int k, int m) {
  std::vector<uint8_t> with_identity(static_cast<size_t>(k + m) * k);
  FillMatrix(with_identity.data(), k + m, k);
  return {with_identity.begin() + ptrdiff_t{k} * k, with_identity.end()};
}

Entries InvertMatrix(int k, const Entries& square) {
  std::vector<uint8_t> matrix(square.begin(), square.end());
  std::vector<uint8_t> inverse(matrix.size());
  if (gf_invert_matrix(matrix.data(), inverse.data(), k) != 0) {
    throw std::runtime_error("gf_invert_matrix failed: the matrix is singular");
  }
  return {inverse.begin(), inverse.end()};
}

Product MakeProduct(int k, const Entries& entries) {
  const int row_count = entries.size() / k;
  std::vector<uint8_t> matrix(entries.begin(), entries.end());
  std::vector<uint8_t> tables(32 * matrix.size());
  ec_init_tables(k, row_count, matrix.data(), tables.data());
  return
      [k, row_count, tables = std::move(tables)](std::span<uint8_t*> shards, size_t bytes) mutable {
        ec_encode_data(bytes, k, row_count, tables.data(), shards.data(), &shards[k]);
      };
}

}  // namespace

const Peer& GetIsalPeer() {
  static const Peer peer{"ISA-L",        ISAL_PACKAGE_VERSION,
                         "isal-cauchy8", MakeGenerator<gf_gen_cauchy1_matrix>,
                         InvertMatrix,   MakeProduct};
  return peer;
}

const Peer& GetIsalVandermondePeer() {
  static const Peer peer{
      "ISA-L",      ISAL_PACKAGE_VERSION, "isal-vandermonde8", MakeGenerator<gf_gen_rs_matrix>,
      InvertMatrix, MakeProduct};
  return peer;
}

}  // namespace parityd::testing
