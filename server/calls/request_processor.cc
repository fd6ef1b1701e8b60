#include "server/calls/request_processor.h"

#include <algorithm>
#include <utility>

#include "common/address_range_set.h"
#include "common/error_reason.h"
#include "common/shard_crcs.h"
#include "parityd/v1/parityd.pb.h"
#include "server/calls/decoding.h"
#include "server/calls/limits.h"
#include "server/calls/replies.h"

namespace parityd {
namespace {

wire::Nesting GetNesting(MessageKind kind) {
  switch (kind) {
    case MessageKind::kSingle:
      return wire::Nesting::kBare;
    case MessageKind::kBatch:
      return wire::Nesting::kWrapped;
    case MessageKind::kTile:
      return wire::Nesting::kWrappedSingle;
    default:
      return wire::Nesting::kPacked;
  }
}

size_t GetTotalBytes(const Job& job, const Indexes& indexes) {
  return job.stripe_count * indexes.size() * job.shard_bytes;
}

void AddShardRanges(const Job& job, AddressRangeSet& ranges) {
  for (const uint8_t* input : job.inputs.shards) ranges.AddInput({input, job.shard_bytes});
  for (const uint8_t* output : job.outputs.shards) ranges.AddOutput({output, job.shard_bytes});
}

// Places the shards back to back at `next`, so that one transfer moves a whole batch.
ShardLayout PlaceShards(const Job& job, const Indexes& indexes, const ShardBuffer& buffer,
                        uint8_t*& next) {
  ShardLayout layout = ShardLayout::MakeContiguous(next, indexes.size(), job.shard_bytes, buffer);
  layout.stripe_stride = indexes.size() * job.shard_bytes;
  next += GetTotalBytes(job, indexes);
  return layout;
}

}  // namespace

absl::Status ConvertAbortedToUnavailable(const absl::Status& status) {
  return absl::IsAborted(status) ? absl::UnavailableError(status.message()) : status;
}

// Encode's batch and stream messages stand in for Reconstruct's, which have the same fields.
absl::Status RequestProcessor::Parse(Operation operation, grpc::ByteBuffer& message,
                                     CallRecord& record) {
  message_bytes_ = message.Length();
  ASSIGN_OR_RETURN(message_, wire::Incoming::Parse(message, GetNesting(kind_)));
  message.Clear();
  stripes_.resize(message_->stripes.size());
  if (kind_ == MessageKind::kTile) {
    v1::EncodeStreamRequest wrapper;
    if (stripes_.size() != 1 || !wrapper.ParseFromString(message_->wrapper_fields)) {
      return InvalidArgument("each message of a stream must hold one tile");
    }
    stream_shard_bytes_ = wrapper.shard_bytes();
  }
  AddressRangeSet batch_ranges;
  for (size_t i = 0; i < stripes_.size(); ++i) {
    const auto& [request, result, has_crcs] = stripes_[i];
    stripes_[i].result.status = ParseStripe(operation, message_->stripes[i], stripes_[i]);
    if (kind_ != MessageKind::kBatch) RETURN_IF_ERROR(result.status);
    if (!result.status.ok()) continue;
    if (stripes_.size() > 1) AddShardRanges(request.job, batch_ranges);
    if (i == 0 && record.code.empty()) record.code = request.family->name;
    record.input_bytes += GetTotalBytes(request.job, request.input_indexes);
    record.output_bytes += GetTotalBytes(request.job, request.output_indexes);
  }
  return batch_ranges.CheckNoOutputOverlap();
}

absl::Status RequestProcessor::ParseStripe(Operation operation,
                                           const wire::Incoming::Stripe& source, Stripe& stripe) {
  ASSIGN_OR_RETURN(DecodedRequest decoded,
                   kind_ == MessageKind::kStrided
                       ? DecodeStridedBatch(source)
                       : DecodeStripe(operation, source, wire::kMaxShards - output_count_));
  StripeRequest& request = stripe.request = std::move(decoded.request);
  const size_t input_count = request.input_indexes.size();
  const size_t output_count = request.output_indexes.size();
  input_count_ += input_count;
  output_count_ += output_count;
  stripe.has_crcs = kind_ == MessageKind::kStrided
                        ? !source.shards.empty() && source.shards[0].crc32c.has_value()
                        : request.crcs_from_client;
  if (const auto* placement = std::get_if<v1::SharedMemory>(&decoded.placement)) {
    RETURN_IF_ERROR(BindSharedShards(*placement, input_count, output_count, regions_, request.job));
    stripe.has_crcs |= placement->return_crcs();
    // Locate's jobs compare CRCs to show that they all read the same bytes.
    request.job.skips_crcs = request.job.is_on_device() && !stripe.has_crcs &&
                             !request.job.caller_verifies_outputs &&
                             operation != Operation::kLocate;
    return absl::OkStatus();
  }
  if (const auto* placement = std::get_if<StridedPlacement>(&decoded.placement)) {
    RETURN_IF_ERROR(BindSharedShards(*placement, input_count, output_count, regions_, request.job));
    request.job.skips_crcs = request.job.is_on_device();
    return absl::OkStatus();
  }
  const size_t output_bytes = GetTotalBytes(request.job, request.output_indexes);
  RETURN_IF_ERROR(CheckReplyBytes(staged_output_bytes_ + output_bytes));
  staged_input_bytes_ += GetTotalBytes(request.job, request.input_indexes);
  staged_output_bytes_ += output_bytes;
  return absl::OkStatus();
}

uint64_t RequestProcessor::GetHeapBytes() const {
  constexpr uint64_t kJobBytes = 1024;
  return (message_ ? message_bytes_ : 0) + stripes_.size() * kJobBytes +
         EstimateParsedBytes(message_bytes_ - staged_input_bytes_, input_count_ + output_count_);
}

uint64_t RequestProcessor::GetStagingBytes() const {
  return RoundUp(staged_input_bytes_, kStagingAlignment) +
         RoundUp(staged_output_bytes_, kStagingAlignment);
}

void RequestProcessor::Stage(MemoryBudget::Reservation staging) {
  // Two buffers, because the inputs are free as soon as the jobs end.
  MemoryBudget::Reservation output_staging =
      staging.Split(RoundUp(staged_input_bytes_, kStagingAlignment));
  uint8_t* next_input = staging.data();
  uint8_t* next_output = output_staging.data();
  const ShardBuffer inputs = MakeStagingBuffer(std::move(staging));
  const ShardBuffer outputs = MakeStagingBuffer(std::move(output_staging));
  for (size_t i = 0; i < stripes_.size(); ++i) {
    auto& [request, result, has_crcs] = stripes_[i];
    Job& job = request.job;
    if (!result.status.ok() || job.is_shared()) continue;
    job.inputs = PlaceShards(job, request.input_indexes, inputs, next_input);
    job.outputs = PlaceShards(job, request.output_indexes, outputs, next_output);
    result.status = CopyInputs(message_->stripes[i], request);
  }
  message_.reset();
  heap_.Resize(GetHeapBytes());
}

absl::Status RequestProcessor::CopyInputs(const wire::Incoming::Stripe& source,
                                          StripeRequest& request) const {
  const std::vector<uint8_t*>& destinations = request.job.inputs.shards;
  if (kind_ == MessageKind::kStrided) {
    const wire::Incoming::Shard& packed = source.shards[0];
    const uint32_t crc = message_->CopyWithCrc(packed.data, destinations[0]);
    if (packed.crc32c.value_or(crc) == crc) return absl::OkStatus();
    return AttachReason(
        absl::DataLossError(absl::StrFormat(
            "CodeStridedRequest.packed has the CRC32C %08x, expected %08x", crc, *packed.crc32c)),
        kCrcMismatchReason);
  }
  // The device's CRCs are compared with the client's, so the host then needs none of its own.
  request.expected_crcs.resize(source.shards.size());
  request.crcs_from_client =
      std::ranges::all_of(request.expected_crcs, &std::optional<uint32_t>::has_value);
  for (size_t i = 0; i < source.shards.size(); ++i) {
    const auto& [index, data, client_crc] = source.shards[i];
    if (request.crcs_from_client) {
      message_->Copy(data, destinations[i]);
    } else {
      const uint32_t crc = message_->CopyWithCrc(data, destinations[i]);
      RETURN_IF_ERROR(CheckCrc(*index, crc, client_crc.value_or(crc)));
      request.expected_crcs[i] = crc;
    }
  }
  return absl::OkStatus();
}

void RequestProcessor::Run(DaemonExecutor& executor, const CallContext& context,
                           std::move_only_function<void()> callback) {
  callback_ = std::move(callback);
  running_count_ = 1;
  const uint64_t heap_bytes = kind_ == MessageKind::kTile ? 0 : GetHeapBytes();
  std::optional<Scheduler::SubmissionBatch> batch;
  if (stripes_.size() > 1) batch.emplace(executor.scheduler());
  for (Stripe& stripe : stripes_) {
    if (!stripe.result.status.ok()) continue;
    ++running_count_;
    stripe.request.job.context = context;
    stripe.request.job.context.allow_inline_execution = kind_ == MessageKind::kSingle;
    stripe.request.job.context.message_bytes = heap_bytes / stripes_.size();
    RunOperation(executor, stripe.request, [this, &stripe](OperationResult result) {
      stripe.result = std::move(result);
      FinishStripe();
    });
  }
  batch.reset();
  FinishStripe();
}

void RequestProcessor::FinishStripe() {
  if (--running_count_ > 0) return;
  for (auto& [request, result, has_crcs] : stripes_) {
    request.job.inputs.ReleaseLeases();
    // A hung device may still write the outputs, so nothing may use that memory again.
    if (!request.job.outputs.is_shared()) {
      result.status = ConvertAbortedToUnavailable(result.status);
    } else if (absl::IsAborted(result.status)) {
      regions_.registry.RetireRegions(request.job.outputs);
    }
  }
  std::exchange(callback_, nullptr)();
}

bool RequestProcessor::NeedsRetry() const {
  return std::ranges::any_of(
      stripes_, [](const Stripe& stripe) { return absl::IsUnavailable(stripe.result.status); });
}

absl::StatusOr<grpc::ByteBuffer> RequestProcessor::MakeReply(uint64_t tile_offset) const {
  wire::Outgoing reply(GetNesting(kind_));
  v1::EncodeBatchResponse batch;
  for (const auto& [request, result, has_crcs] : stripes_) {
    if (kind_ == MessageKind::kBatch) {
      v1::StripeStatus& status = *batch.add_statuses();
      status.set_code(result.status.raw_code());
      status.set_message(std::string(result.status.message()));
      status.set_reason(GetReason(result.status));
    } else {
      RETURN_IF_ERROR(result.status);
    }
    if (!result.status.ok()) {
      reply.AddStripe({}, "", nullptr);
    } else if (kind_ == MessageKind::kStrided) {
      AddStridedReply(request, result, has_crcs, reply);
    } else {
      AddStripeReply(request, result, has_crcs, reply);
    }
  }
  v1::EncodeStreamResponse tile;
  tile.set_offset(tile_offset);
  return reply.Finish(kind_ == MessageKind::kTile ? tile.SerializeAsString()
                                                  : batch.SerializeAsString());
}

}  // namespace parityd
