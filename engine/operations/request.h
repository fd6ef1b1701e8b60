// A request about one stripe or one strided batch, and its validation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/operations/job.h"

namespace parityd {

enum class Operation { kEncode, kReconstruct, kVerify, kLocate, kUpdate };

// All lists and layouts are in the caller's order.
struct StripeRequest {
  const CodeSpec& code() const { return plan_request.code; }

  Operation operation = Operation::kEncode;
  Indexes input_indexes;
  Indexes output_indexes;
  bool old_and_new = false;      // Operation::kUpdate: each index appears twice.
  bool use_every_spare = false;  // Operation::kLocate.

  // The caller sets `code`, and ValidateRequest the rest. Its lists are sorted, so that one erasure
  // pattern has one plan.
  PlanRequest plan_request;
  const CodeFamily* family = nullptr;  // Set by ValidateRequest.

  Job job;  // Without a plan.
  // Empty, or one entry for each input.
  std::vector<std::optional<uint32_t>> expected_crcs;
  // Whether a mismatch with `expected_crcs` is the client's DATA_LOSS rather than INTERNAL.
  bool crcs_from_client = false;
};

// Checks the code, the indexes and `job.shard_bytes`, and fills in `output_indexes` where the
// operation implies them. A request of a few bytes can ask for 65,535 shards, so more than
// `max_output_count` is RESOURCE_EXHAUSTED before they are listed.
absl::Status ValidateRequest(StripeRequest& request, size_t max_output_count);

// INVALID_ARGUMENT unless `indexes` are distinct and below `limit`. `list_name` is for the message.
absl::Status ValidateIndexes(const Indexes& indexes, uint32_t limit, std::string_view list_name);

}  // namespace parityd
