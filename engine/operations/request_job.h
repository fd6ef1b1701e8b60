// Runs a request as one job. This is the only place that reorders shards.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/operations/executor.h"
#include "engine/operations/request.h"

namespace parityd {

// Plans and runs `request`, which must stay valid until `callback` runs, and checks its
// `expected_crcs`. The result's CRCs are in the request's order. Outputs that are also inputs are
// not written, and their CRCs are 0.
void RunRequestJob(Executor& executor, const StripeRequest& request, JobCallback callback);

// For each of `indexes`, its position in `list`, which must contain it. The nth occurrence of an
// index maps to its nth occurrence in `list`.
Indexes FindPositions(const Indexes& indexes, const Indexes& list);

// Returns the CRC32C of the bytes that it wrote, even if a client changes either side meanwhile.
uint32_t CopySharedWithCrc(uint8_t* destination, const uint8_t* source, size_t bytes);

}  // namespace parityd
