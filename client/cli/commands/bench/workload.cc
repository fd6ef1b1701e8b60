#include "client/cli/commands/bench/workload.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "common/crc32c.h"
#include "common/status_macros.h"

namespace parityd::cli {

absl::StatusOr<std::unique_ptr<Workload>> Workload::Create(Client& client, const Code& code,
                                                           size_t shard_bytes, size_t stripe_count,
                                                           Location location) {
  std::unique_ptr<Workload> self(new Workload(code, shard_bytes));
  const size_t total_bytes = stripe_count * GetBytesPerStripe(code, shard_bytes);
  if (location == Location::kDeviceBuffer) {
    ASSIGN_OR_RETURN(self->device_buffer_, client.AllocateDeviceBuffer(total_bytes));
  }
  const bool is_shared = location == Location::kSharedBuffer;
  if (is_shared) {
    ASSIGN_OR_RETURN(self->shared_buffer_, client.AllocateShared(total_bytes));
  } else {
    self->heap_buffer_.resize(total_bytes);
  }
  const MutableBytes memory = is_shared ? self->shared_buffer_->bytes() : self->heap_buffer_;
  self->stripes_ = memory.first(stripe_count * self->shard_count() * shard_bytes);
  self->outputs_ = memory.subspan(self->stripes_.size());
  RETURN_IF_ERROR(self->FillStripes(client, stripe_count));
  return self;
}

MutableBytes Workload::GetArgument(MutableBytes host_bytes) const {
  if (!is_on_device()) return host_bytes;
  return device_buffer_->bytes().subspan(host_bytes.data() - stripes_.data(), host_bytes.size());
}

absl::Status Workload::Download(MutableBytes host_bytes) const {
  if (!is_on_device()) return absl::OkStatus();
  return device_buffer_->CopyToHost(host_bytes.data() - stripes_.data(), host_bytes);
}

absl::Status Workload::Upload(MutableBytes host_bytes) const {
  if (!is_on_device()) return absl::OkStatus();
  return device_buffer_->CopyFromHost(host_bytes.data() - stripes_.data(), host_bytes);
}

StridedBatch Workload::MakeBatch(size_t first_stripe, size_t stripe_count,
                                 std::vector<uint32_t> given, std::vector<uint32_t> wanted) const {
  const size_t input_stride = shard_count() * shard_bytes_;
  const size_t output_stride = code_.parity_shards * shard_bytes_;
  return {.stripe_count = stripe_count,
          .shard_bytes = shard_bytes_,
          .inputs = {GetArgument(stripes_).subspan(first_stripe * input_stride),
                     shard_bytes_,
                     input_stride,
                     {given.begin(), given.end()}},
          .outputs = {GetArgument(outputs_).subspan(first_stripe * output_stride), shard_bytes_,
                      output_stride},
          .given = std::move(given),
          .wanted = std::move(wanted)};
}

absl::Status Workload::FillStripes(Client& client, size_t stripe_count) {
  const uint32_t k = code_.data_shards;
  uint64_t state = 1;
  for (size_t offset = 0; offset + sizeof(state) <= stripes_.size(); offset += sizeof(state)) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const uint64_t word = state ^ state >> 32;
    std::memcpy(&stripes_[offset], &word, sizeof(word));
  }
  StridedBatch encode = MakeBatch(0, stripe_count, {}, {});
  encode.outputs = {GetArgument(stripes_).subspan(k * shard_bytes_), shard_bytes_,
                    encode.inputs.stripe_stride};
  RETURN_IF_ERROR(Upload(stripes_));
  RETURN_IF_ERROR(client.EncodeStrided(code_, encode));
  RETURN_IF_ERROR(Download(stripes_));

  std::vector<uint32_t> wanted(std::min(k, code_.parity_shards));
  std::vector<uint32_t> given(shard_count() - wanted.size());
  std::ranges::iota(wanted, 0);
  std::ranges::iota(given, wanted.size());
  RETURN_IF_ERROR(client.ReconstructStrided(code_, MakeBatch(0, stripe_count, given, wanted)));
  RETURN_IF_ERROR(Download(outputs_));
  for (size_t stripe = 0; stripe < stripe_count; ++stripe) {
    if (std::memcmp(GetShard(stripe, 0).data(), GetOutput(stripe, 0).data(),
                    wanted.size() * shard_bytes_) != 0) {
      return absl::DataLossError(
          absl::StrFormat("the parity of stripe %d does not reconstruct its data", stripe));
    }
  }
  return absl::OkStatus();
}

void Workload::ComputeCrcs() {
  for (size_t offset = 0; offset < stripes_.size(); offset += shard_bytes_) {
    crcs_.push_back(Crc32c(stripes_.subspan(offset, shard_bytes_)));
  }
}

}  // namespace parityd::cli
