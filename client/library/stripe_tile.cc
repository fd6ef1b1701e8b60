#include "client/library/stripe_tile.h"

#include <algorithm>
#include <array>

#include "client/library/response_errors.h"
#include "client/library/shard_copy.h"
#include "common/prefetch.h"
#include "common/shard_crcs.h"
#include "common/status_macros.h"

namespace parityd::internal {

uint8_t* StripeTile::FindPoolAddress(size_t position) const {
  const Stripe::ShardLocation& location = stripe_.locations[position];
  if (!pool_slice_ || location.is_shared()) return nullptr;
  return &pool_slice_.bytes[location.offset * columns_.bytes];
}

// A short shard ends before any other prefetching starts, which doubles its cost.
void StripeTile::PrefetchShards(size_t first_position, size_t end_position) const {
  std::array<const uint8_t*, kPagesInFlight> starts{};
  const size_t count = end_position - first_position;
  for (size_t i = 0; i < count; ++i) starts[i] = GetColumns(first_position + i).data();
  for (size_t offset = 0; offset < std::min(kPageBytes, columns_.bytes);
       offset += kCacheLineBytes) {
    for (size_t i = 0; i < count; ++i) __builtin_prefetch(starts[i] + offset, 0, 2);
  }
}

template <typename Process>
void StripeTile::AddToPass(size_t first_position, size_t count, ParallelPass& pass,
                           Process process) {
  pass.Add(pool_slice_ ? ParallelPass::Kind::kCopy : ParallelPass::Kind::kRead, count,
           columns_.bytes, [this, first_position, process](size_t first, size_t end) {
             while (first < end) {
               const size_t group_end = std::min(first + kPagesInFlight, end);
               PrefetchShards(first_position + first, first_position + group_end);
               for (; first < group_end; ++first) process(first);
             }
           });
}

void StripeTile::PrepareInputs(PoolSlice pool_slice, ParallelPass& pass) {
  pool_slice_ = pool_slice;
  output_crcs_.clear();
  // An UNAVAILABLE attempt gives no reason to recompute the CRCs.
  bool has_crcs = absl::IsUnavailable(status);
  if (!stripe_.expected_crcs.empty() && columns_.bytes == stripe_.shard_bytes) {
    request_crcs_ = stripe_.expected_crcs;
    has_crcs = true;
  } else if (!stripe_.is_shared() || checks_shared_buffers()) {
    request_crcs_.resize(stripe_.inputs.size());
  } else if (stripe_.max_correction_count > 0 && !stripe_.is_on_device) {
    request_crcs_.resize(1);  // One CRC makes the daemon add CRCs to the shards of its response.
  }
  if (has_crcs && !pool_slice_) return;
  AddToPass(0, request_crcs_.size(), pass, [this, has_crcs](size_t i) {
    if (uint8_t* destination = FindPoolAddress(i)) {
      const uint32_t crc = CopyToPool(GetColumns(i), destination);
      if (!has_crcs) request_crcs_[i] = crc;
    } else if (!has_crcs) {
      request_crcs_[i] = Crc32c(GetColumns(i));
    }
  });
}

v1::SharedMemory StripeTile::DescribeSharedMemory() const {
  v1::SharedMemory memory;
  memory.set_shard_bytes(columns_.bytes);
  memory.set_caller_verifies_outputs(verifies_shared_outputs() || stripe_.caller_verifies_outputs);
  memory.set_return_crcs(stripe_.is_on_device &&
                         (!stripe_.crcs.empty() || stripe_.max_correction_count > 0));
  for (const auto& region : stripe_.regions) memory.add_regions(region->token);
  if (pool_slice_) memory.add_regions(pool_slice_.region->token);
  for (const Stripe::ShardLocation& location : stripe_.locations) {
    memory.add_offsets(location.is_shared()
                           ? location.offset + columns_.offset
                           : pool_slice_.region_offset() + location.offset * columns_.bytes);
    if (memory.regions_size() == 1) continue;
    memory.add_region_numbers(location.is_shared() ? location.region_number
                                                   : stripe_.regions.size());
  }
  return memory;
}

void StripeTile::AddToRequest(const std::shared_ptr<const void>& buffer_reference,
                              wire::Outgoing& request) {
  std::vector<wire::Outgoing::Shard> shards(stripe_.inputs.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i].index = stripe_.inputs[i].index;
    if (!uses_shared_memory()) shards[i].data = GetColumns(i);
    if (i < request_crcs_.size()) shards[i].crc32c = request_crcs_[i];
  }
  if (!uses_shared_memory()) return request.AddStripe(shards, stripe_.fields, buffer_reference);

  // `shared_memory` has the same field number in every request, and concatenation merges messages.
  v1::EncodeRequest extra_fields;
  *extra_fields.mutable_shared_memory() = DescribeSharedMemory();
  request.AddStripe(shards, stripe_.fields + extra_fields.SerializeAsString(), buffer_reference);
}

absl::Status StripeTile::ReadResponse(const wire::Incoming& response,
                                      const wire::Incoming::Stripe& entry) {
  if (uses_shared_memory()) {
    if (!verifies_shared_outputs() && stripe_.crcs.empty()) return absl::OkStatus();
    v1::EncodeResponse fields;  // `shared_crc32c` has the same field number in every response.
    if (!fields.ParseFromString(entry.fields)) return MakeMalformedResponseError();
    return ReadSharedCrcs(fields.shared_crc32c());
  }
  const std::vector<OutputShard>& outputs = stripe_.outputs;
  if (!outputs.empty() && entry.shards.size() != outputs.size()) {
    return MakeBadResponseError(
        absl::StrFormat("has %d shards, expected %d", entry.shards.size(), outputs.size()));
  }
  if (!stripe_.crcs.empty()) response_crcs_ = request_crcs_;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const wire::Incoming::Shard& shard = entry.shards[i];
    if (shard.index != outputs[i].index || shard.data.size != columns_.bytes) {
      return MakeBadResponseError(
          absl::StrFormat("lacks shard %d with %d bytes", outputs[i].index, columns_.bytes));
    }
    RETURN_IF_ERROR(CopyFromResponse(response, shard, &outputs[i].bytes[columns_.offset]));
    if (!stripe_.crcs.empty()) response_crcs_.push_back(*shard.crc32c);
  }
  return absl::OkStatus();
}

absl::Status StripeTile::ReadSharedCrcs(absl::Span<const uint32_t> shared_crcs) {
  if (shared_crcs.size() != stripe_.shard_count()) return MakeMissingCrcsError();
  response_crcs_.assign(shared_crcs.begin(), shared_crcs.end());
  for (size_t i = 0; i < request_crcs_.size(); ++i) {
    RETURN_IF_ERROR(CheckCrc(stripe_.inputs[i].index, response_crcs_[i], request_crcs_[i]));
  }
  return absl::OkStatus();
}

absl::Status StripeTile::CollectResults(const wire::Incoming& response) {
  return stripe_.on_response ? stripe_.on_response(stripe_, columns_, response) : absl::OkStatus();
}

void StripeTile::ReadOutputs(ParallelPass& pass) {
  if (!verifies_shared_outputs()) return;
  output_crcs_.resize(stripe_.outputs.size());
  AddToPass(stripe_.inputs.size(), output_crcs_.size(), pass, [this](size_t i) {
    const MutableBytes output = stripe_.outputs[i].bytes.subspan(columns_.offset, columns_.bytes);
    const uint8_t* source = FindPoolAddress(stripe_.inputs.size() + i);
    output_crcs_[i] = source != nullptr ? CopyFromPool(source, output) : Crc32c(output);
  });
}

absl::Status StripeTile::CheckOutputs() const {
  for (size_t i = 0; i < output_crcs_.size(); ++i) {
    RETURN_IF_ERROR(CheckCrc(stripe_.outputs[i].index, output_crcs_[i],
                             response_crcs_[stripe_.inputs.size() + i]));
  }
  return absl::OkStatus();
}

bool StripeTile::InvalidateOutputBuffers() const {
  if (!uses_shared_memory()) return false;
  bool has_shared_outputs = false;
  for (const auto& location : std::span(stripe_.locations).last(stripe_.outputs.size())) {
    if (!location.is_shared()) continue;
    stripe_.regions[location.region_number]->invalidated = true;
    has_shared_outputs = true;
  }
  return has_shared_outputs;
}

void StripeTile::CollectCrcs() const {
  if (stripe_.crcs.empty()) return;
  const CrcShift shift(
      static_cast<int64_t>(stripe_.shard_bytes - columns_.offset - columns_.bytes));
  for (size_t i = 0; i < response_crcs_.size(); ++i) stripe_.crcs[i] ^= shift(response_crcs_[i]);
}

}  // namespace parityd::internal
