// A common interface to other libraries, for the compatibility tests and the benchmarks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace parityd::testing {

// A matrix, in row-major order.
using Entries = std::vector<uint32_t>;

// Multiplies by a matrix. `shards` lists one input for each column, then one output for each row.
using Product = std::function<void(std::span<uint8_t*> shards, size_t bytes)>;

// A matrix-based coding library, which does all the arithmetic. Every matrix has k columns.
struct Peer {
  // Computes the `lost` data shards from the k `inputs` by matrix inversion.
  Product MakeDecoder(const Entries& parity_rows, std::span<const uint32_t> inputs,
                      std::span<const uint32_t> lost) const;

  const char* name;
  const char* version;
  const char* code;  // parityd's name for the code of `generator`.
  Entries (*generator)(int k, int m);
  Entries (*inverse)(int k, const Entries& square);  // Throws if it is singular.
  Product (*product)(int k, const Entries& matrix);
};

const Peer& GetIsalPeer();  // With the Cauchy matrix.
const Peer& GetIsalVandermondePeer();
// `symbol_bits` is 8 or 16. Shards are aligned to 16 bytes.
const Peer& GetJerasurePeer(int symbol_bits);

}  // namespace parityd::testing
