// PAR2's recovery slices: entry (i, j) is the j-th primitive element to the i-th exponent.
#include "engine/codes/code.h"

namespace parityd {
namespace {

Matrix MakePar2Generator(const CodeSpec& spec) {
  Matrix matrix{.field = &Field::Gf65536(),
                .form = Matrix::Form::kPower,
                .rows = MakeConsecutivePoints(0, spec.m)};
  for (size_t i = 0; i < spec.exponents.size(); ++i) matrix.rows[i].point = spec.exponents[i];
  for (uint16_t log = 1; matrix.columns.size() < spec.k; ++log) {
    if (log % 3 != 0 && log % 5 != 0 && log % 17 != 0 && log % 257 != 0) {
      matrix.columns.push_back({.point = log});
    }
  }
  return matrix;
}

}  // namespace

const CodeFamily kPar2 = {
    .name = "par2",
    .compatible_library = "PAR2 recovery slices (par2cmdline, ParPar)",
    .field = Field::Gf65536,
    .shard_bytes_multiple = 4,
    .is_mds = false,
    .limits = "k <= 32768 and m <= 65535",
    .is_valid_shape = [](uint64_t k, uint64_t m) { return k <= 32768 && m <= 65535; },
    .make_generator = MakePar2Generator,
    .parameter = CodeFamily::Parameter::kExponents,
};

}  // namespace parityd
