// Shard r is f(r) for one polynomial f of degree below k: Lagrange's formula, as a Cauchy matrix.
#include "engine/codes/code.h"
#include "engine/codes/products.h"

namespace parityd {
namespace {

Matrix MakeBackblazeGenerator(const CodeSpec& spec) {
  const Field& field = Field::Gf256();
  Matrix matrix = kIsalCauchy8.make_generator(spec);
  const std::vector<uint16_t> data = GetPoints(matrix.columns);
  const std::vector<uint16_t> row_scales =
      ComputeProductRatios(field, data, {}, GetPoints(matrix.rows));
  const std::vector<uint16_t> column_scales = ComputeProductRatios(field, {}, data, data);
  for (size_t i = 0; i < spec.m; ++i) matrix.rows[i].scale = row_scales[i];
  for (size_t j = 0; j < spec.k; ++j) matrix.columns[j].scale = column_scales[j];
  return matrix;
}

}  // namespace

const CodeFamily kBackblaze8 = {
    .name = "backblaze8",
    .compatible_library = "Backblaze JavaReedSolomon; klauspost/reedsolomon's default",
    .field = Field::Gf256,
    .shard_bytes_multiple = 1,
    .is_mds = true,
    .limits = "k + m <= 256",
    .is_valid_shape = [](uint64_t k, uint64_t m) { return k + m <= 256; },
    .make_generator = MakeBackblazeGenerator,
};

}  // namespace parityd
