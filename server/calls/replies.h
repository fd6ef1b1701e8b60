// Writes the reply for one successful operation.
#pragma once

#include "common/rpc/wire.h"
#include "engine/operations/operation.h"

namespace parityd {

// Only a caller that sends CRCs gets them on shards, so that a shard from a reply equals one that
// the caller built.
void AddStripeReply(const StripeRequest& request, const OperationResult& result, bool with_crcs,
                    wire::Outgoing& reply);
void AddStridedReply(const StripeRequest& request, const OperationResult& result, bool with_crcs,
                     wire::Outgoing& reply);

}  // namespace parityd
