// A generator that the caller supplies, such as that of a locally repairable code.
#include "engine/codes/code.h"

namespace parityd {
namespace {

template <const Field& (*GetField)()>
constexpr CodeFamily MakeCallerMatrixFamily(const char* name, const char* matches,
                                            uint32_t symbol_bytes) {
  return {
      .name = name,
      .compatible_library = matches,
      .field = GetField,
      .shard_bytes_multiple = symbol_bytes,
      .is_mds = false,
      .limits = "k + m <= 65536 and k * m <= 4194304",
      .is_valid_shape = [](uint64_t k, uint64_t m) { return k + m <= 65536 && k * m <= 4194304; },
      .make_generator =
          [](const CodeSpec& spec) {
            return Matrix::FromEntries(GetField(), spec.m, spec.k,
                                       {spec.matrix.begin(), spec.matrix.end()});
          },
      .parameter = CodeFamily::Parameter::kMatrix,
  };
}

}  // namespace

const CodeFamily kMatrix16 = MakeCallerMatrixFamily<Field::Gf65536>(
    "matrix16", "the caller's matrix over GF(2^16) with 0x1100B, as in Jerasure", 2);
const CodeFamily kMatrix8 = MakeCallerMatrixFamily<Field::Gf256>(
    "matrix8", "the caller's matrix over GF(2^8) with 0x11D, as in ISA-L", 1);

}  // namespace parityd
