#include "client/library/stride_detection.h"

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "common/arithmetic.h"

namespace parityd::internal {
namespace {

// For larger stripes the overhead of each stripe is negligible, and per-shard CRCs save a pass.
constexpr size_t kMaxDetectedStripeBytes = 4 * kMiB;

// A shard is either a span, or an index and a span.
template <typename Shard>
auto GetShardBytes(const Shard& shard) {
  if constexpr (requires { shard.bytes; }) {
    return shard.bytes;
  } else {
    return shard;
  }
}

template <typename Shard>
uintptr_t GetShardAddress(const Shard& shard) {
  return reinterpret_cast<uintptr_t>(GetShardBytes(shard).data());
}

template <typename Shard>
bool IsShiftedShard(const Shard& shard, const Shard& original, size_t shift, size_t shard_bytes) {
  if constexpr (requires { shard.index; }) {
    if (shard.index != original.index) return false;
  }
  return GetShardBytes(shard).size() == shard_bytes &&
         GetShardAddress(shard) == GetShardAddress(original) + shift;
}

// Sets `layout`, with byte offsets as positions, if the shards in `member` are evenly spaced.
template <typename StripeArguments, typename Shard, typename Memory>
bool DetectLayout(std::span<const StripeArguments> stripes,
                  std::vector<Shard> StripeArguments::* member, size_t shard_bytes,
                  StridedBuffer<Memory>& layout) {
  const std::vector<Shard>& first = stripes[0].*member;
  const std::vector<Shard>& second = stripes[1].*member;
  if (first.empty() || second.empty() || GetShardAddress(second[0]) < GetShardAddress(first[0])) {
    return false;
  }
  const size_t stride = GetShardAddress(second[0]) - GetShardAddress(first[0]);
  for (size_t shift = 0; const StripeArguments& stripe : stripes) {
    const auto is_shifted = [&](const Shard& shard, const Shard& original) {
      return IsShiftedShard(shard, original, shift, shard_bytes);
    };
    if (!std::ranges::equal(stripe.*member, first, is_shifted)) return false;
    shift += stride;
  }
  const auto [lowest, highest] = std::ranges::minmax(first, {}, GetShardAddress<Shard>);
  const uintptr_t base = GetShardAddress(lowest);
  layout = {.memory = {GetShardBytes(lowest).data(), GetShardAddress(highest) - base + shard_bytes +
                                                         (stripes.size() - 1) * stride},
            .shard_stride = 1,
            .stripe_stride = stride};
  layout.positions.reserve(first.size());
  for (const Shard& shard : first) layout.positions.push_back(GetShardAddress(shard) - base);
  return true;
}

template <typename StripeArguments, typename Inputs, typename Outputs>
std::optional<StridedBatch> DetectLayouts(std::span<const StripeArguments> stripes, Inputs inputs,
                                          Outputs outputs) {
  if (stripes.size() < 2 || (stripes[0].*inputs).empty()) return std::nullopt;
  StridedBatch batch{stripes.size(), GetShardBytes((stripes[0].*inputs)[0]).size()};
  if (batch.shard_bytes * (stripes[0].*inputs).size() > kMaxDetectedStripeBytes ||
      !DetectLayout(stripes, inputs, batch.shard_bytes, batch.inputs) ||
      !DetectLayout(stripes, outputs, batch.shard_bytes, batch.outputs)) {
    return std::nullopt;
  }
  return batch;
}

template <typename Shard, typename Memory>
void ExpandLayout(const StridedBuffer<Memory>& layout, const std::vector<uint32_t>& indexes,
                  size_t stripe, size_t shard_bytes, std::vector<Shard>& shards) {
  shards.reserve(layout.positions.size());
  for (const uint64_t offset : layout.positions) {
    const Memory bytes = layout.memory.subspan(stripe * layout.stripe_stride + offset, shard_bytes);
    if constexpr (std::is_same_v<Shard, Memory>) {
      shards.push_back(bytes);
    } else {
      shards.push_back({indexes[shards.size()], bytes});
    }
  }
}

}  // namespace

std::optional<StridedBatch> DetectStridedBatch(const Code& code,
                                               std::span<const EncodeStripe> stripes) {
  if (stripes.empty() || stripes[0].data.size() != code.data_shards ||
      stripes[0].parity.size() != code.parity_shards) {
    return std::nullopt;
  }
  return DetectLayouts(stripes, &EncodeStripe::data, &EncodeStripe::parity);
}

std::optional<StridedBatch> DetectStridedBatch(const Code& /*code*/,
                                               std::span<const ReconstructStripe> stripes) {
  std::optional<StridedBatch> batch =
      DetectLayouts(stripes, &ReconstructStripe::given, &ReconstructStripe::wanted);
  if (!batch) return std::nullopt;
  for (const InputShard& shard : stripes[0].given) batch->given.push_back(shard.index);
  for (const OutputShard& shard : stripes[0].wanted) batch->wanted.push_back(shard.index);
  return batch;
}

template <typename StripeArguments>
std::vector<StripeArguments> ExpandStridedBatch(const StridedBatch& batch) {
  std::vector<StripeArguments> stripes(batch.stripe_count);
  for (size_t stripe = 0; stripe < stripes.size(); ++stripe) {
    auto& [inputs, outputs] = stripes[stripe];
    ExpandLayout(batch.inputs, batch.given, stripe, batch.shard_bytes, inputs);
    ExpandLayout(batch.outputs, batch.wanted, stripe, batch.shard_bytes, outputs);
  }
  return stripes;
}

template std::vector<EncodeStripe> ExpandStridedBatch(const StridedBatch&);
template std::vector<ReconstructStripe> ExpandStridedBatch(const StridedBatch&);

}  // namespace parityd::internal
