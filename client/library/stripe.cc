#include "client/library/stripe.h"

#include <algorithm>
#include <utility>

#include "client/library/gpu_allocation.h"
#include "common/shard_crcs.h"
#include "common/status_macros.h"

namespace parityd::internal {

InputShard Stripe::GetShard(size_t position) const {
  if (position < inputs.size()) return inputs[position];
  const OutputShard& output = outputs[position - inputs.size()];
  return {output.index, output.bytes};
}

absl::Status Stripe::CheckShards() {
  for (size_t position = 0; position < shard_count(); ++position) {
    const auto [index, bytes] = GetShard(position);
    if (bytes.size() != shard_bytes) {
      return InvalidArgument("shard %d has %d bytes, expected %d", index, bytes.size(),
                             shard_bytes);
    }
    position < inputs.size() ? address_ranges.AddInput(bytes) : address_ranges.AddOutput(bytes);
  }
  return address_ranges.CheckNoOutputOverlap();
}

absl::Status Stripe::FindRegions(const SharedBuffers& buffers) {
  locations.reserve(shard_count());
  uint32_t number = 0;  // Usually the previous shard's region contains the next shard too.
  for (size_t position = 0; position < shard_count(); ++position) {
    const Bytes bytes = GetShard(position).bytes;
    if (regions.empty() || !regions[number]->Contains(bytes)) {
      ASSIGN_OR_RETURN(std::shared_ptr<SharedRegion> region, buffers.FindRegion(bytes));
      if (region == nullptr) {
        locations.push_back({ShardLocation::kUnshared, unshared_count++});
        continue;
      }
      is_on_device |= region->is_on_device();
      number = std::ranges::find(regions, region) - regions.begin();
      if (number == regions.size()) regions.push_back(std::move(region));
    }
    locations.push_back(
        {number, static_cast<size_t>(bytes.data() - regions[number]->bytes.data())});
  }
  return is_on_device && !is_shared() ? MakeUnsharedShardsError() : absl::OkStatus();
}

absl::StatusOr<std::vector<uint8_t>> Stripe::ReadShard(size_t position) const {
  const ShardLocation& location = locations[position];
  if (!location.is_shared() || !regions[location.region_number]->is_on_device()) {
    return std::vector<uint8_t>(std::from_range, GetShard(position).bytes);
  }
  std::vector<uint8_t> bytes(shard_bytes);
  RETURN_IF_ERROR(
      regions[location.region_number]->gpu_allocation->Download(location.offset, bytes));
  return bytes;
}

absl::Status Stripe::CheckExpectedCrcs() const {
  for (size_t i = 0; i < expected_crcs.size(); ++i) {
    RETURN_IF_ERROR(CheckCrc(inputs[i].index, crcs[i], expected_crcs[i]));
  }
  return absl::OkStatus();
}

void SetParityOutputs(const Code& code, std::span<const MutableBytes> parity, Stripe& stripe) {
  stripe.outputs.reserve(parity.size());
  for (uint32_t index = code.data_shards; const MutableBytes bytes : parity) {
    stripe.outputs.push_back({index++, bytes});
  }
  if (parity.size() != code.parity_shards) {
    stripe.status =
        InvalidArgument("got %d parity buffers, expected %d", parity.size(), code.parity_shards);
  }
}

absl::Status CheckCrcOptions(const CallOptions& options, size_t input_count) {
  if (options.caller_verifies_outputs && options.crcs == nullptr) {
    return InvalidArgument("caller_verifies_outputs is set and crcs is null; expected both");
  }
  if (options.input_crcs.empty() || options.input_crcs.size() == input_count) {
    return absl::OkStatus();
  }
  return InvalidArgument("input_crcs has %d entries, expected 0 or %d", options.input_crcs.size(),
                         input_count);
}

}  // namespace parityd::internal
