// Shard r has the point r, as in backblaze8, and the columns are scaled so that row 0 is all ones.
#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/codes/code.h"
#include "engine/codes/products.h"

namespace parityd {
namespace {

Matrix MakeLiberasurecodeGenerator(const CodeSpec& spec) {
  const Field& field = Field::Gf65536();
  Matrix matrix{.field = &field,
                .rows = MakeConsecutivePoints(spec.k, spec.m),
                .columns = MakeConsecutivePoints(0, spec.k)};
  const std::vector<uint16_t> products =
      ComputeProductRatios(field, GetPoints(matrix.columns), {}, GetPoints(matrix.rows));
  for (size_t i = 0; i < spec.m; ++i) matrix.rows[i].scale = field.Divide(products[i], products[0]);
  for (ScaledPoint& entry : matrix.columns) entry.scale = spec.k ^ entry.point;
  return matrix;
}

}  // namespace

const CodeFamily kLiberasurecodeRsVand16 = {
    .name = "liberasurecode-rs-vand16",
    .compatible_library = "liberasurecode's liberasurecode_rs_vand",
    .field = Field::Gf65536,
    .shard_bytes_multiple = 2,
    .is_mds = true,
    .limits = "k + m <= 65536",
    .is_valid_shape = [](uint64_t k, uint64_t m) { return k + m <= 65536; },
    .make_generator = MakeLiberasurecodeGenerator,
};

}  // namespace parityd
