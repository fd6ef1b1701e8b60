#include "engine/codes/code.h"

namespace parityd {

const CodeFamily kIsalCauchy8 = {
    .name = "isal-cauchy8",
    .compatible_library = "ISA-L with gf_gen_cauchy1_matrix",
    .field = Field::Gf256,
    .shard_bytes_multiple = 1,
    .is_mds = true,
    .limits = "k + m <= 256",
    .is_valid_shape = [](uint64_t k, uint64_t m) { return k + m <= 256; },
    .make_generator =
        [](const CodeSpec& spec) {
          return Matrix{.field = &Field::Gf256(),
                        .rows = MakeConsecutivePoints(spec.k, spec.m),
                        .columns = MakeConsecutivePoints(0, spec.k)};
        },
};

}  // namespace parityd
