// From one stripe of a message to a validated request. Pure, so that it can be fuzzed.
#pragma once

#include <cstddef>
#include <variant>

#include "common/rpc/wire.h"
#include "engine/operations/request.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd {

struct StridedPlacement {
  v1::StridedLayout inputs;
  v1::StridedLayout outputs;
};

struct DecodedRequest {
  StripeRequest request;  // Without layouts.
  // Where the shards lie in shared memory, unless they are in the message.
  std::variant<std::monostate, v1::SharedMemory, StridedPlacement> placement;
};

// Errors, and `max_output_count`, are those of ValidateRequest.
absl::StatusOr<DecodedRequest> DecodeStripe(Operation operation,
                                            const wire::Incoming::Stripe& stripe,
                                            size_t max_output_count);
// For a CodeStridedRequest.
absl::StatusOr<DecodedRequest> DecodeStridedBatch(const wire::Incoming::Stripe& stripe);

absl::StatusOr<Indexes> GetShardIndexes(const wire::Incoming::Stripe& stripe);
CodeSpec ToCodeSpec(const v1::Code& code);

}  // namespace parityd
