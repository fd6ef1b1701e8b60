// Entry (i, j) is 2^(i * j). In so small a field singular submatrices are common, so the generator
// is a table, whose solver also handles a loss that determines only some shards.
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/isal_vandermonde.h"
#include "engine/codes/code.h"

namespace parityd {
namespace {

Matrix MakeIsalVandermondeGenerator(const CodeSpec& spec) {
  const Field& field = Field::Gf256();
  std::vector<uint16_t> entries(size_t{spec.m} * spec.k);
  for (size_t i = 0; i < spec.m; ++i) {
    for (size_t j = 0; j < spec.k; ++j) entries[i * spec.k + j] = field.Exp(i * j % field.order());
  }
  return Matrix::FromEntries(field, spec.m, spec.k, std::move(entries));
}

constexpr CodeFamily MakeIsalVandermondeFamily(bool is_mds,
                                               const CodeFamily* (*find_mds_family)(uint64_t,
                                                                                    uint64_t)) {
  return {
      .name = kIsalVandermondeName,
      .compatible_library = "ISA-L with gf_gen_rs_matrix",
      .field = Field::Gf256,
      .shard_bytes_multiple = 1,
      .is_mds = is_mds,
      .limits = "k + m <= 256",
      .is_valid_shape = [](uint64_t k, uint64_t m) { return k + m <= 256; },
      .make_generator = MakeIsalVandermondeGenerator,
      .find_mds_family = find_mds_family,
  };
}

constexpr CodeFamily kMdsIsalVandermonde8 = MakeIsalVandermondeFamily(true, nullptr);

}  // namespace

const CodeFamily kIsalVandermonde8 = MakeIsalVandermondeFamily(false, [](uint64_t k, uint64_t m) {
  return IsIsalVandermondeMds(k, m) ? &kMdsIsalVandermonde8 : nullptr;
});

}  // namespace parityd
