// Jerasure's Vandermonde codes. Shard r has the point r, except that the last one is at
// infinity, and the matrix is scaled so that its first row and first column are all ones.
#include "engine/codes/code.h"

namespace parityd {
namespace {

template <const Field& (*GetField)()>
Matrix MakeJerasureGenerator(const CodeSpec& spec) {
  const Field& field = GetField();
  Matrix matrix{.field = &field,
                .rows = MakeConsecutivePoints(spec.k, spec.m),
                .columns = MakeConsecutivePoints(0, spec.k)};
  for (ScaledPoint& entry : matrix.rows) entry.scale = field.Divide(entry.point, spec.k);
  for (ScaledPoint& entry : matrix.columns) entry.scale = spec.k ^ entry.point;
  if (spec.m == 1) return matrix;

  // z -> 1 / (z ^ pole) maps infinity to 0, and changes the other entries only by scales.
  const uint16_t pole = matrix.rows.back().point;
  matrix.rows.pop_back();
  for (auto* side : {&matrix.rows, &matrix.columns}) {
    for (ScaledPoint& entry : *side) {
      entry.point = field.Inverse(entry.point ^ pole);
      entry.scale = field.Multiply(entry.scale, entry.point);
    }
  }
  matrix.rows.push_back({.point = 0, .scale = field.Inverse(spec.k)});
  return matrix;
}

}  // namespace

const CodeFamily kJerasureRsVan16 = {
    .name = "jerasure-rs-van16",
    .compatible_library = "Jerasure 2, reed_sol_van with w = 16",
    .field = Field::Gf65536,
    .shard_bytes_multiple = 2,
    .is_mds = true,
    .limits = "k + m <= 65536",
    .is_valid_shape = [](uint64_t k, uint64_t m) { return k + m <= 65536; },
    .make_generator = MakeJerasureGenerator<Field::Gf65536>,
};

const CodeFamily kJerasureRsVan8 = {
    .name = "jerasure-rs-van8",
    .compatible_library = "Jerasure 2, reed_sol_van with w = 8",
    .field = Field::Gf256,
    .shard_bytes_multiple = 1,
    .is_mds = true,
    .limits = "k + m <= 256",
    .is_valid_shape = [](uint64_t k, uint64_t m) { return k + m <= 256; },
    .make_generator = MakeJerasureGenerator<Field::Gf256>,
};

}  // namespace parityd
