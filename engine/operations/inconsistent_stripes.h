#pragma once

#include <functional>

#include "engine/operations/executor.h"
#include "engine/operations/request.h"

namespace parityd {

using StripeListCallback = std::move_only_function<void(absl::StatusOr<Indexes>)>;

// For a Verify request whose job was inconsistent: lists the inconsistent stripes in ascending
// order. `request` must stay valid until `callback` runs.
void FindInconsistentStripes(Executor& executor, const StripeRequest& request,
                             StripeListCallback callback);

}  // namespace parityd
