// The codes over Leopard's fields. One kind of shard (data or parity) has the points 0, 1, ...
// in the first group, whose size is a power of two. The other kind follows in the later groups,
// and each of its shards is scaled by its group index.
#include <algorithm>
#include <bit>

#include "engine/codes/code.h"

namespace parityd {
namespace {

std::vector<ScaledPoint> MakeUpperPoints(uint32_t lower_count, uint32_t count) {
  const uint32_t group_size = std::bit_ceil(lower_count);
  std::vector<ScaledPoint> points = MakeConsecutivePoints(group_size, count);
  for (ScaledPoint& entry : points) entry.scale = entry.point >> std::countr_zero(group_size);
  return points;
}

template <const Field& (*GetField)()>
Matrix MakeParityFirstGenerator(const CodeSpec& spec) {
  return {.field = &GetField(),
          .rows = MakeConsecutivePoints(0, spec.m),
          .columns = MakeUpperPoints(spec.m, spec.k)};
}

template <const Field& (*GetField)()>
Matrix MakeDataFirstGenerator(const CodeSpec& spec) {
  return {.field = &GetField(),
          .rows = MakeUpperPoints(spec.k, spec.m),
          .columns = MakeConsecutivePoints(0, spec.k)};
}

Matrix MakeSmallerFirstGenerator(const CodeSpec& spec) {
  const uint32_t data_slots = std::bit_ceil(spec.k);
  const uint32_t parity_slots = std::bit_ceil(spec.m);
  return data_slots > parity_slots || (data_slots == parity_slots && spec.k <= spec.m)
             ? MakeParityFirstGenerator<Field::Cantor>(spec)
             : MakeDataFirstGenerator<Field::Cantor>(spec);
}

}  // namespace

const CodeFamily kLeopard16 = {
    .name = "leopard16",
    .compatible_library = "klauspost/reedsolomon WithLeopardGF16; catid/leopard's 16-bit code",
    .field = Field::Cantor,
    .shard_bytes_multiple = 64,
    .is_mds = true,
    .limits = "k + (m rounded up to a power of two) <= 65536",
    .is_valid_shape = [](uint64_t k, uint64_t m) { return k + std::bit_ceil(m) <= 65536; },
    .make_generator = MakeParityFirstGenerator<Field::Cantor>,
};

const CodeFamily kRsSimd16 = {
    .name = "rs-simd16",
    .compatible_library = "the Rust crate reed-solomon-simd 3",
    .field = Field::Cantor,
    .shard_bytes_multiple = 2,
    .is_mds = true,
    .limits = "max(k, m) + (min(k, m) rounded up to a power of two) <= 65536",
    .is_valid_shape =
        [](uint64_t k, uint64_t m) {
          return std::max(k, m) + std::bit_ceil(std::min(k, m)) <= 65536;
        },
    .make_generator = MakeSmallerFirstGenerator,
};

const CodeFamily kLeopard8 = {
    .name = "leopard8",
    .compatible_library = "klauspost/reedsolomon WithLeopardGF; catid/leopard's 8-bit code",
    .field = Field::Cantor256,
    .shard_bytes_multiple = 64,
    .is_mds = true,
    .limits = "k + (m rounded up to a power of two) <= 256",
    .is_valid_shape = [](uint64_t k, uint64_t m) { return k + std::bit_ceil(m) <= 256; },
    .make_generator = MakeParityFirstGenerator<Field::Cantor256>,
};

const CodeFamily kPolkadot16 = {
    .name = "polkadot16",
    .compatible_library = "the Rust crate reed-solomon-novelpoly 2",
    .field = Field::CantorBigEndian,
    .shard_bytes_multiple = 2,
    .is_mds = true,
    .limits = "k a power of two and k + m <= 65536",
    .is_valid_shape = [](uint64_t k,
                         uint64_t m) { return std::has_single_bit(k) && k + m <= 65536; },
    .make_generator = MakeDataFirstGenerator<Field::CantorBigEndian>,
};

const CodeFamily kJam16 = {
    .name = "jam16",
    .compatible_library = "the erasure code of JAM's Gray Paper 0.8.0",
    .field = Field::CantorLittleEndian,
    .shard_bytes_multiple = 2,
    .is_mds = true,
    .limits = "K <= M and K + m <= 65536 (K, M: k, m rounded up to powers of two)",
    .is_valid_shape =
        [](uint64_t k, uint64_t m) {
          return std::bit_ceil(k) <= std::bit_ceil(m) && std::bit_ceil(k) + m <= 65536;
        },
    .make_generator = MakeDataFirstGenerator<Field::CantorLittleEndian>,
};

}  // namespace parityd
