// Operations on many stripes.
#pragma once

#include <span>
#include <vector>

#include "client/library/dispatch.h"
#include "client/library/stripe_operations.h"
#include "parityd/client.h"

namespace parityd::internal {

// For encode, reconstruct and update.
void RunStrided(OperationRunner runner, v1::CodeStridedRequest::Operation kind, const Code& code,
                const StridedBatch& batch, const CallOptions& options,
                Client::Callback<absl::Status> done);
void RunStridedVerify(OperationRunner runner, const Code& code, const StridedBatch& batch,
                      const CallOptions& options,
                      Client::Callback<absl::StatusOr<std::vector<bool>>> done);

// Sends the stripes as a strided batch if they allow it, and otherwise as a list.
void RunEncodeBatch(OperationRunner runner, const Code& code, std::span<const EncodeStripe> stripes,
                    const CallOptions& options, BatchCallback done);
void RunReconstructBatch(OperationRunner runner, const Code& code,
                         std::span<const ReconstructStripe> stripes, const CallOptions& options,
                         BatchCallback done);

}  // namespace parityd::internal
