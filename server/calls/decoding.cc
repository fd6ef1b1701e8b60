#include "server/calls/decoding.h"

#include <algorithm>
#include <utility>

#include "common/status_macros.h"
#include "server/calls/limits.h"

namespace parityd {
namespace {

template <typename Message>
absl::StatusOr<DecodedRequest> DecodeFieldsAs(const wire::Incoming::Stripe& stripe) {
  ASSIGN_OR_RETURN(Message message, wire::ParseFields<Message>(stripe));
  DecodedRequest decoded;
  StripeRequest& request = decoded.request;
  request.plan_request.code = ToCodeSpec(message.code());
  if (message.has_shared_memory()) decoded.placement = std::move(*message.mutable_shared_memory());
  if constexpr (std::is_same_v<Message, v1::ReconstructRequest>) {
    request.output_indexes.assign_range(message.wanted());
  } else if constexpr (std::is_same_v<Message, v1::LocateRequest>) {
    request.use_every_spare = message.use_every_spare();
  } else if constexpr (std::is_same_v<Message, v1::UpdateRequest>) {
    request.old_and_new = message.old_and_new();
  }
  return decoded;
}

absl::StatusOr<DecodedRequest> DecodeFields(Operation operation,
                                            const wire::Incoming::Stripe& stripe) {
  switch (operation) {
    case Operation::kEncode:
      return DecodeFieldsAs<v1::EncodeRequest>(stripe);
    case Operation::kReconstruct:
      return DecodeFieldsAs<v1::ReconstructRequest>(stripe);
    case Operation::kVerify:
      return DecodeFieldsAs<v1::VerifyRequest>(stripe);
    case Operation::kLocate:
      return DecodeFieldsAs<v1::LocateRequest>(stripe);
    default:
      return DecodeFieldsAs<v1::UpdateRequest>(stripe);
  }
}

absl::StatusOr<Operation> ToOperation(v1::CodeStridedRequest::Operation operation) {
  switch (operation) {
    case v1::CodeStridedRequest::OPERATION_ENCODE:
      return Operation::kEncode;
    case v1::CodeStridedRequest::OPERATION_RECONSTRUCT:
      return Operation::kReconstruct;
    case v1::CodeStridedRequest::OPERATION_VERIFY:
      return Operation::kVerify;
    case v1::CodeStridedRequest::OPERATION_UPDATE:
      return Operation::kUpdate;
    default:
      return InvalidArgument("CodeStridedRequest.operation is %d; expected 1 to 4", int{operation});
  }
}

absl::Status CheckNoShardData(const wire::Incoming::Stripe& stripe) {
  for (const wire::Incoming::Shard& shard : stripe.shards) {
    if (shard.data.size == 0) continue;
    return InvalidArgument(
        "Shard.data has %d bytes; expected no shard bytes in a request with shared memory",
        shard.data.size);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DecodedRequest> DecodeStripe(Operation operation,
                                            const wire::Incoming::Stripe& stripe,
                                            size_t max_output_count) {
  ASSIGN_OR_RETURN(DecodedRequest decoded, DecodeFields(operation, stripe));
  StripeRequest& request = decoded.request;
  request.operation = operation;
  ASSIGN_OR_RETURN(request.input_indexes, GetShardIndexes(stripe));
  size_t& shard_bytes = request.job.shard_bytes;
  if (const auto* shared = std::get_if<v1::SharedMemory>(&decoded.placement)) {
    RETURN_IF_ERROR(CheckNoShardData(stripe));
    shard_bytes = shared->shard_bytes();
    request.job.caller_verifies_outputs = shared->caller_verifies_outputs();
  } else {
    // A shard of another size is more likely truncated than extended.
    for (const auto& shard : stripe.shards)
      shard_bytes = std::max<size_t>(shard_bytes, shard.data.size);
    for (const auto& shard : stripe.shards) {
      if (shard.data.size == shard_bytes) continue;
      return InvalidArgument("shard %d has %d bytes, expected %d; all must have one size",
                             *shard.index, shard.data.size, shard_bytes);
    }
  }
  RETURN_IF_ERROR(ValidateRequest(request, max_output_count));
  if (std::ranges::any_of(stripe.shards, [](auto& shard) { return shard.crc32c.has_value(); })) {
    request.crcs_from_client = true;
    request.expected_crcs.reserve(stripe.shards.size());
    for (const auto& shard : stripe.shards) request.expected_crcs.push_back(shard.crc32c);
  }
  return decoded;
}

absl::StatusOr<DecodedRequest> DecodeStridedBatch(const wire::Incoming::Stripe& stripe) {
  ASSIGN_OR_RETURN(auto message, wire::ParseFields<v1::CodeStridedRequest>(stripe));
  DecodedRequest decoded;
  StripeRequest& request = decoded.request;
  ASSIGN_OR_RETURN(request.operation, ToOperation(message.operation()));
  if (!message.wanted().empty() && request.operation != Operation::kReconstruct) {
    return InvalidArgument("CodeStridedRequest.wanted is set; expected it only to reconstruct");
  }
  if (message.old_and_new() && request.operation != Operation::kUpdate) {
    return InvalidArgument("CodeStridedRequest.old_and_new is set; expected it only to update");
  }
  const size_t stripe_count = message.stripe_count();
  if (stripe_count == 0) return InvalidArgument("stripe_count is 0; expected at least 1");
  if (stripe_count > kMaxStridedStripeCount) {
    return absl::ResourceExhaustedError(absl::StrFormat("stripe_count is %d; expected at most %d",
                                                        stripe_count, kMaxStridedStripeCount));
  }
  request.plan_request.code = ToCodeSpec(message.code());
  request.input_indexes.assign_range(message.given());
  request.output_indexes.assign_range(message.wanted());
  request.old_and_new = message.old_and_new();
  request.job.shard_bytes = message.shard_bytes();
  request.job.stripe_count = stripe_count;
  if (request.operation == Operation::kEncode && request.input_indexes.empty()) {
    RETURN_IF_ERROR(CheckCode(request.code()).status());
    request.input_indexes = MakeIndexRange(0, request.code().k);
  }
  RETURN_IF_ERROR(ValidateRequest(request, wire::kMaxShards));

  if (message.has_inputs() || message.has_outputs()) {
    RETURN_IF_ERROR(CheckNoShardData(stripe));
    decoded.placement = StridedPlacement{std::move(*message.mutable_inputs()),
                                         std::move(*message.mutable_outputs())};
    return decoded;
  }
  const size_t packed_bytes = stripe.shards.empty() ? 0 : stripe.shards[0].data.size;
  const size_t shard_count = stripe_count * request.input_indexes.size();
  if (packed_bytes % shard_count != 0 || packed_bytes / shard_count != message.shard_bytes()) {
    return InvalidArgument(
        "CodeStridedRequest.packed has %d bytes, expected %d stripes x %d shards x %d bytes",
        packed_bytes, stripe_count, request.input_indexes.size(), message.shard_bytes());
  }
  return decoded;
}

absl::StatusOr<Indexes> GetShardIndexes(const wire::Incoming::Stripe& stripe) {
  Indexes indexes;
  indexes.reserve(stripe.shards.size());
  for (const wire::Incoming::Shard& shard : stripe.shards) {
    if (!shard.index) {
      return InvalidArgument("the shard at position %d has no index; Shard.index is required",
                             indexes.size());
    }
    indexes.push_back(*shard.index);
  }
  return indexes;
}

CodeSpec ToCodeSpec(const v1::Code& code) {
  return {code.name(),
          code.data_shards(),
          code.parity_shards(),
          {code.exponents().begin(), code.exponents().end()},
          {code.matrix().begin(), code.matrix().end()}};
}

}  // namespace parityd
