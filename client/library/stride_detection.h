// Converts between lists of stripes and strided batches.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "parityd/client.h"

namespace parityd::internal {

// Returns a batch if the stripes are small, evenly spaced in ascending order, and have the same
// shard size and indexes.
std::optional<StridedBatch> DetectStridedBatch(const Code& code,
                                               std::span<const EncodeStripe> stripes);
std::optional<StridedBatch> DetectStridedBatch(const Code& code,
                                               std::span<const ReconstructStripe> stripes);

// The inverse of DetectStridedBatch, for EncodeStripe or ReconstructStripe.
template <typename StripeArguments>
std::vector<StripeArguments> ExpandStridedBatch(const StridedBatch& batch);

}  // namespace parityd::internal
