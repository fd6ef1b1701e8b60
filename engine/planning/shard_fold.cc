// Chunks of 8 blocks are shifted by a random number of blocks and XORed into one buffer, at the
// speed of memory. Only that buffer and the shard's short last block need field multiplications.
// The shifts do not wrap around, or an error that repeats in every block could always cancel.
#include "engine/planning/shard_fold.h"

#include <algorithm>
#include <array>
#include <random>

#include "common/status_macros.h"

namespace parityd {
namespace {

constexpr size_t kChunkBlocks = 8;
constexpr size_t kChunkBytes = kChunkBlocks * kBlockBytes;

}  // namespace

void XorBytes(const uint8_t* __restrict source, uint8_t* __restrict target, size_t bytes) {
  size_t offset = 0;
  // A constant trip count lets -O2 vectorize the inner loop.
  for (; offset + kBlockBytes <= bytes; offset += kBlockBytes) {
    for (size_t i = 0; i < kBlockBytes; ++i) target[offset + i] ^= source[offset + i];
  }
  for (; offset < bytes; ++offset) target[offset] ^= source[offset];
}

absl::StatusOr<std::vector<uint16_t>> FoldShards(const Field& field,
                                                 std::span<const uint8_t* const> shards,
                                                 size_t shard_bytes, uint64_t seed,
                                                 CancellationThrottle& throttle) {
  constexpr size_t kBytesPerPoll = size_t{64} << 10;
  const size_t tail_bytes = shard_bytes % kBlockBytes;
  const size_t body_bytes = shard_bytes - tail_bytes;
  const size_t folded_body_bytes =
      body_bytes <= kChunkBytes ? body_bytes : 2 * kChunkBytes - kBlockBytes;
  std::mt19937_64 random(seed);
  const std::minstd_rand first_shifts(random());
  std::vector<uint16_t> log_weights((folded_body_bytes + tail_bytes) / field.symbol_bytes());
  for (uint16_t& log_weight : log_weights) log_weight = random() % field.order();

  std::vector<uint16_t> symbols(shards.size());
  alignas(kBlockBytes) std::array<uint8_t, 2 * kChunkBytes> folded{};
  for (size_t i = 0; i < shards.size(); ++i) {
    if (shards[i] == nullptr) continue;
    RETURN_IF_ERROR(throttle.Poll(log_weights.size()));
    std::copy_n(shards[i], std::min(body_bytes, kChunkBytes), folded.begin());
    if (body_bytes > kChunkBytes) {
      std::ranges::fill(std::span(folded).last(kChunkBytes), 0);
      std::minstd_rand shifts = first_shifts;
      for (size_t offset = kChunkBytes; offset < body_bytes; offset += kChunkBytes) {
        if (offset % kBytesPerPoll == 0) RETURN_IF_ERROR(throttle.Poll(kBytesPerPoll));
        XorBytes(shards[i] + offset, &folded[shifts() % kChunkBlocks * kBlockBytes],
                 std::min(kChunkBytes, body_bytes - offset));
      }
    }
    std::copy_n(shards[i] + body_bytes, tail_bytes, &folded[folded_body_bytes]);
    const auto bytes = std::span(folded).first(folded_body_bytes + tail_bytes);
    for (size_t j = 0; j < log_weights.size(); ++j) {
      const uint16_t symbol = field.ReadSymbol(bytes, j);
      if (symbol != 0) symbols[i] ^= field.Exp(log_weights[j] + field.Log(symbol));
    }
  }
  return symbols;
}

}  // namespace parityd
