#include "tests/peers/peer.h"

#include <algorithm>

namespace parityd::testing {

Product Peer::MakeDecoder(const Entries& parity_rows, std::span<const uint32_t> inputs,
                          std::span<const uint32_t> lost) const {
  const size_t k = inputs.size();
  Entries square(k * k);
  for (size_t row = 0; row < k; ++row) {
    if (inputs[row] < k) {
      square[row * k + inputs[row]] = 1;
    } else {
      std::copy_n(&parity_rows[(inputs[row] - k) * k], k, &square[row * k]);
    }
  }
  const Entries to_data = inverse(k, square);
  Entries to_lost(lost.size() * k);
  for (size_t row = 0; row < lost.size(); ++row) {
    std::copy_n(&to_data[lost[row] * k], k, &to_lost[row * k]);
  }
  return product(k, to_lost);
}

}  // namespace parityd::testing
