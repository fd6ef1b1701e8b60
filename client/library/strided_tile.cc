#include "client/library/strided_tile.h"

#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/library/response_errors.h"
#include "client/library/shard_copy.h"
#include "common/crc32c.h"
#include "common/status_macros.h"

namespace parityd::internal {

struct ContiguousRun {
  size_t offset;
  size_t bytes;
};

namespace {

// The ranges of `shards.memory` that `columns` cover in the first stripe, in shard order.
template <typename Memory>
std::vector<ContiguousRun> FindContiguousRuns(const StridedBuffer<Memory>& shards,
                                              size_t shard_count, ColumnRange columns) {
  std::vector<ContiguousRun> runs;
  for (size_t position = 0; position < shard_count; ++position) {
    const size_t offset = GetShardOffset(shards, position) + columns.offset;
    if (runs.empty() || runs.back().offset + runs.back().bytes != offset)
      runs.push_back({offset, 0});
    runs.back().bytes += columns.bytes;
  }
  return runs;
}

}  // namespace

template <typename Memory>
Memory::pointer StridedTile::FindPackedStart(const StridedBuffer<Memory>& shards,
                                             size_t shard_count) const {
  const std::vector<ContiguousRun> runs = FindContiguousRuns(shards, shard_count, columns_);
  if (runs.size() > 1 || (stripe_count_ > 1 && runs[0].bytes != shards.stripe_stride))
    return nullptr;
  return &shards.memory[first_stripe_ * shards.stripe_stride + runs[0].offset];
}

template <typename Memory>
void StridedTile::AddCopy(const StridedBuffer<Memory>& shards, size_t shard_count, uint8_t* packed,
                          ParallelPass& pass) const {
  const size_t stripe_bytes = shard_count * columns_.bytes;
  const auto runs = std::make_shared<std::vector<ContiguousRun>>(
      FindContiguousRuns(shards, shard_count, columns_));
  pass.Add(ParallelPass::Kind::kCopy, stripe_count_, stripe_bytes,
           [this, &shards, packed, stripe_bytes, runs](size_t first, size_t end) {
             uint8_t* cursor = packed + first * stripe_bytes;
             for (size_t stripe = first; stripe < end; ++stripe) {
               auto* start = &shards.memory[(first_stripe_ + stripe) * shards.stripe_stride];
               for (const auto [offset, bytes] : *runs) {
                 if constexpr (std::is_same_v<Memory, Bytes>) {
                   std::memcpy(cursor, start + offset, bytes);
                 } else {
                   std::memcpy(start + offset, cursor, bytes);
                 }
                 cursor += bytes;
               }
             }
           });
}

template <typename Memory>
v1::StridedLayout StridedTile::DescribeLayout(const StridedBuffer<Memory>& shards,
                                              size_t shard_count, const SharedRegion* region,
                                              PoolSlice pool_slice) const {
  v1::StridedLayout layout;
  if (pool_slice) {
    layout.set_region(pool_slice.region->token);
    layout.set_base(pool_slice.region_offset());
    layout.set_shard_stride(columns_.bytes);
    layout.set_stripe_stride(shard_count * columns_.bytes);
  } else {
    layout.set_region(region->token);
    layout.set_base(shards.memory.data() - region->bytes.data() +
                    first_stripe_ * shards.stripe_stride + columns_.offset);
    layout.set_shard_stride(shards.shard_stride);
    layout.set_stripe_stride(shards.stripe_stride);
    layout.mutable_positions()->Assign(shards.positions.begin(), shards.positions.end());
  }
  return layout;
}

size_t StridedTile::GetUnsharedBytes() const {
  return GetPackedBytes((operation_.input_region ? 0 : operation_.input_count) +
                        (operation_.output_region ? 0 : operation_.output_count));
}

void StridedTile::PrepareInputs(PoolSlice pool_slice, ParallelPass& pass) {
  const auto& inputs = operation_.batch.inputs;
  const size_t input_bytes = GetPackedBytes(operation_.input_count);
  const size_t pooled_bytes = pool_slice && !operation_.input_region ? input_bytes : 0;
  pool_inputs_ = pool_slice.GetSubslice(0, pooled_bytes);
  pool_outputs_ = pool_slice.GetSubslice(pooled_bytes, pool_slice.bytes.size() - pooled_bytes);
  packed_buffer_ = nullptr;
  if (pool_inputs_) {
    AddCopy(inputs, operation_.input_count, pool_inputs_.bytes.data(), pass);
  } else if (!uses_shared_memory() && !FindPackedStart(inputs, operation_.input_count)) {
    packed_buffer_ = std::make_shared_for_overwrite<uint8_t[]>(input_bytes);
    AddCopy(inputs, operation_.input_count, packed_buffer_.get(), pass);
  }
}

void StridedTile::AddToRequest(const std::shared_ptr<const void>& buffer_reference,
                               wire::Outgoing& request) {
  const StridedBatch& batch = operation_.batch;
  v1::CodeStridedRequest fields = operation_.request;
  fields.set_stripe_count(stripe_count_);
  fields.set_shard_bytes(columns_.bytes);
  if (uses_shared_memory()) {
    *fields.mutable_inputs() = DescribeLayout(batch.inputs, operation_.input_count,
                                              operation_.input_region.get(), pool_inputs_);
    if (operation_.output_count > 0) {
      *fields.mutable_outputs() = DescribeLayout(batch.outputs, operation_.output_count,
                                                 operation_.output_region.get(), pool_outputs_);
    }
    return request.AddStripe({}, fields.SerializeAsString(), buffer_reference);
  }
  const std::shared_ptr<uint8_t[]> copy = std::move(packed_buffer_);
  const Bytes packed(copy ? copy.get() : FindPackedStart(batch.inputs, operation_.input_count),
                     GetPackedBytes(operation_.input_count));
  const wire::Outgoing::Shard shard{0, packed, Crc32c(packed)};
  request.AddStripe({&shard, 1}, fields.SerializeAsString(), copy ? copy : buffer_reference);
}

absl::Status StridedTile::ReadResponse(const wire::Incoming& response,
                                       const wire::Incoming::Stripe& entry) {
  if (uses_shared_memory() || operation_.output_count == 0) return absl::OkStatus();
  const size_t output_bytes = GetPackedBytes(operation_.output_count);
  if (entry.shards.size() != 1 || entry.shards[0].data.size != output_bytes) {
    return MakeBadResponseError(absl::StrFormat("lacks %d bytes of packed outputs", output_bytes));
  }
  uint8_t* destination = FindPackedStart(operation_.batch.outputs, operation_.output_count);
  if (destination == nullptr) {
    packed_buffer_ = std::make_shared_for_overwrite<uint8_t[]>(output_bytes);
    destination = packed_buffer_.get();
  }
  return CopyFromResponse(response, entry.shards[0], destination);
}

absl::Status StridedTile::CollectResults(const wire::Incoming& response) {
  if (operation_.consistent.empty()) return absl::OkStatus();
  v1::CodeStridedResponse fields;
  if (!fields.ParseFromString(response.stripes[0].fields)) return MakeMalformedResponseError();
  for (const uint32_t stripe : fields.inconsistent_stripes()) {
    if (stripe >= stripe_count_) {
      return MakeBadResponseError(absl::StrFormat(
          "lists inconsistent stripe %d, expected an index below %d", stripe, stripe_count_));
    }
    operation_.consistent[first_stripe_ + stripe] = false;
  }
  return absl::OkStatus();
}

void StridedTile::ReadOutputs(ParallelPass& pass) {
  if (uint8_t* packed = pool_outputs_ ? pool_outputs_.bytes.data() : packed_buffer_.get()) {
    AddCopy(operation_.batch.outputs, operation_.output_count, packed, pass);
  }
}

bool StridedTile::InvalidateOutputBuffers() const {
  if (!uses_shared_memory() || operation_.output_region == nullptr) return false;
  operation_.output_region->invalidated = true;
  return true;
}

}  // namespace parityd::internal
