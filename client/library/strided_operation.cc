#include "client/library/strided_operation.h"

#include <algorithm>
#include <utility>

#include "absl/numeric/int128.h"
#include "client/library/code_proto.h"
#include "common/rpc/wire.h"
#include "common/shard_overlap.h"
#include "common/status_macros.h"

namespace parityd::internal {
namespace {

// The address of each shard of the first stripe, if the shards of all stripes fit in the memory.
template <typename Memory>
absl::StatusOr<std::vector<const uint8_t*>> GetShardStarts(const StridedBatch& batch,
                                                           const StridedBuffer<Memory>& shards,
                                                           size_t shard_count, const char* name) {
  std::vector<const uint8_t*> starts;
  if (shard_count == 0) return starts;
  if (!shards.positions.empty() && shards.positions.size() != shard_count) {
    return InvalidArgument("%s.positions has %d entries, expected 0 or %d", name,
                           shards.positions.size(), shard_count);
  }
  const uint64_t max_position =
      shards.positions.empty() ? shard_count - 1 : std::ranges::max(shards.positions);
  const absl::uint128 max_offset = absl::uint128(max_position) * shards.shard_stride;
  const absl::uint128 extent =
      absl::uint128(batch.stripe_count - 1) * shards.stripe_stride + batch.shard_bytes;
  if (max_offset > shards.memory.size() || extent > shards.memory.size() - max_offset) {
    return InvalidArgument(
        "%s.memory has %d bytes, too few for position %d, shard_stride=%d, stripe_stride=%d, "
        "stripe_count=%d and shard_bytes=%d",
        name, shards.memory.size(), max_position, shards.shard_stride, shards.stripe_stride,
        batch.stripe_count, batch.shard_bytes);
  }
  starts.reserve(shard_count);
  for (size_t i = 0; i < shard_count; ++i)
    starts.push_back(&shards.memory[GetShardOffset(shards, i)]);
  return starts;
}

}  // namespace

StridedOperation::StridedOperation(v1::CodeStridedRequest::Operation kind, const Code& code,
                                   StridedBatch arguments)
    : batch(std::move(arguments)),
      input_count(batch.given.size()),
      output_count(code.parity_shards) {
  request.set_operation(kind);
  *request.mutable_code() = ToProto(code);
  request.mutable_given()->Assign(batch.given.begin(), batch.given.end());
  if (kind == v1::CodeStridedRequest::OPERATION_ENCODE) {
    if (batch.given.empty()) input_count = code.data_shards;
  } else if (kind == v1::CodeStridedRequest::OPERATION_RECONSTRUCT) {
    request.mutable_wanted()->Assign(batch.wanted.begin(), batch.wanted.end());
    output_count = batch.wanted.size();
  } else if (kind == v1::CodeStridedRequest::OPERATION_UPDATE) {
    request.set_old_and_new(batch.old_and_new);
  } else {
    output_count = 0;
  }
}

absl::Status StridedOperation::CheckLayouts(const SharedBuffers& buffers) {
  if (input_count == 0 || input_count + output_count > wire::kMaxShards) {
    return InvalidArgument(
        "a stripe has %d inputs and %d outputs, expected at least 1 input and at most %d shards",
        input_count, output_count, wire::kMaxShards);
  }
  ASSIGN_OR_RETURN(const auto inputs, GetShardStarts(batch, batch.inputs, input_count, "inputs"));
  ASSIGN_OR_RETURN(const auto outputs,
                   GetShardStarts(batch, batch.outputs, output_count, "outputs"));
  RETURN_IF_ERROR(CheckNoShardOverlap({inputs, batch.inputs.stripe_stride},
                                      {outputs, batch.outputs.stripe_stride}, batch.shard_bytes,
                                      batch.stripe_count));
  ASSIGN_OR_RETURN(input_region, buffers.FindRegion(batch.inputs.memory));
  if (output_count > 0) {
    ASSIGN_OR_RETURN(output_region, buffers.FindRegion(batch.outputs.memory));
  }
  for (const SharedRegion* region : {input_region.get(), output_region.get()}) {
    if (region != nullptr && region->is_on_device() && !is_shared())
      return MakeUnsharedShardsError();
  }
  return absl::OkStatus();
}

}  // namespace parityd::internal
