#include <jerasure.h>
#include <reed_sol.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>

#include "tests/peers/peer.h"

namespace parityd::testing {
namespace {

template <int kSymbolBits>
Entries MakeGenerator(int k, int m) {
  const std::unique_ptr<int, void (*)(void*)> matrix(
      reed_sol_vandermonde_coding_matrix(k, m, kSymbolBits), std::free);
  if (!matrix) throw std::runtime_error("reed_sol_vandermonde_coding_matrix returned null");
  return {matrix.get(), matrix.get() + ptrdiff_t{k} * m};
}

template <int kSymbolBits>
Entries InvertMatrix(int k, const Entries& square) {
  std::vector<int> matrix(square.begin(), square.end());
  std::vector<int> inverse(matrix.size());
  if (jerasure_invert_matrix(matrix.data(), inverse.data(), k, kSymbolBits) != 0) {
    throw std::runtime_error("jerasure_invert_matrix failed: the matrix is singular");
  }
  return {inverse.begin(), inverse.end()};
}

template <int kSymbolBits>
Product MakeProduct(int k, const Entries& entries) {
  return [k, matrix = std::vector<int>(entries.begin(), entries.end())](std::span<uint8_t*> shards,
                                                                        size_t bytes) mutable {
    char** pointers = reinterpret_cast<char**>(shards.data());
    jerasure_matrix_encode(k, matrix.size() / k, kSymbolBits, matrix.data(), pointers, pointers + k,
                           bytes);
  };
}

template <int kSymbolBits>
Peer MakePeer(const char* code) {
  // Lazy initialization is not thread-safe. Jerasure's XOR uses the 32-bit field.
  galois_init_default_field(kSymbolBits);
  galois_init_default_field(32);
  return {"Jerasure",
          "2",
          code,
          MakeGenerator<kSymbolBits>,
          InvertMatrix<kSymbolBits>,
          MakeProduct<kSymbolBits>};
}

}  // namespace

const Peer& GetJerasurePeer(int symbol_bits) {
  static const Peer peer8 = MakePeer<8>("jerasure-rs-van8");
  static const Peer peer16 = MakePeer<16>("jerasure-rs-van16");
  return symbol_bits == 8 ? peer8 : peer16;
}

}  // namespace parityd::testing
