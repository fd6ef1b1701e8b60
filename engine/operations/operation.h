#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "engine/operations/executor.h"
#include "engine/operations/locate.h"
#include "engine/operations/request.h"

namespace parityd {

// Its CRCs cover every input and output, in the request's order.
struct OperationResult : JobResult {
  Corrections corrections;       // Operation::kLocate.
  Indexes inconsistent_stripes;  // Operation::kVerify, in ascending order.
};

using OperationCallback = std::move_only_function<void(OperationResult)>;

// Runs a validated request whose layouts are set. Does not block. `request` must stay valid until
// `callback` runs, once and on any thread.
void RunOperation(Executor& executor, const StripeRequest& request, OperationCallback callback);

}  // namespace parityd
