// Operations whose stripes are lists of shards.
#pragma once

#include <span>
#include <vector>

#include "client/library/dispatch.h"
#include "parityd/client.h"

namespace parityd::internal {

using BatchCallback = Client::Callback<std::vector<absl::Status>>;

// The arguments and results are those of the Client methods.
void RunEncode(OperationRunner runner, const Code& code, std::span<const Bytes> data,
               std::span<const MutableBytes> parity, const CallOptions& options,
               Client::Callback<absl::Status> done);
void RunReconstruct(OperationRunner runner, const Code& code, std::span<const InputShard> given,
                    std::span<const OutputShard> wanted, const CallOptions& options,
                    Client::Callback<absl::Status> done);
void RunUpdate(OperationRunner runner, const Code& code, std::span<const InputShard> before,
               std::span<const InputShard> after, std::span<const MutableBytes> parity_changes,
               const CallOptions& options, Client::Callback<absl::Status> done);
void RunVerify(OperationRunner runner, const Code& code, std::span<const InputShard> given,
               const CallOptions& options, Client::Callback<absl::StatusOr<bool>> done);
void RunLocate(OperationRunner runner, const Code& code, std::span<const InputShard> given,
               Spares spares, const CallOptions& options,
               Client::Callback<absl::StatusOr<Located>> done);

// Sends each stripe with its own list of shards.
void RunStripeList(OperationRunner runner, const Code& code, std::span<const EncodeStripe> stripes,
                   const CallOptions& options, BatchCallback done);
void RunStripeList(OperationRunner runner, const Code& code,
                   std::span<const ReconstructStripe> stripes, const CallOptions& options,
                   BatchCallback done);

}  // namespace parityd::internal
