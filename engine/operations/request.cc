#include "engine/operations/request.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/status_macros.h"

namespace parityd {
namespace {

Indexes SortIndexes(Indexes indexes) {
  if (!std::ranges::is_sorted(indexes)) std::ranges::sort(indexes);
  return indexes;
}

// Reduces sorted pairs of equal indexes to one index each.
absl::Status CollapsePairs(Indexes& sorted) {
  for (size_t i = 0; i < sorted.size(); i += 2) {
    if (i + 1 == sorted.size() || sorted[i] != sorted[i + 1]) {
      return InvalidArgument("shard %d is unpaired; with old_and_new each index must appear twice",
                             sorted[i]);
    }
    sorted[i / 2] = sorted[i];
  }
  sorted.resize(sorted.size() / 2);
  return absl::OkStatus();
}

absl::Status ValidateShardCounts(const StripeRequest& request) {
  const Indexes& inputs = request.plan_request.input_indexes;
  const CodeSpec& code = request.code();
  if (request.operation == Operation::kEncode && inputs.size() != code.k) {
    uint32_t missing = 0;
    while (missing < inputs.size() && inputs[missing] == missing) ++missing;
    return InvalidArgument("got %d data shards, expected %d: shard %d is missing", inputs.size(),
                           code.k, missing);
  }
  if (request.operation == Operation::kReconstruct && request.output_indexes.empty()) {
    return InvalidArgument("ReconstructRequest.wanted is empty; expected at least 1 shard index");
  }
  if (request.operation == Operation::kLocate && !request.family->is_mds) {
    return InvalidArgument("code %s is not MDS; Locate requires an MDS code", code.name);
  }
  if (request.operation == Operation::kVerify || request.operation == Operation::kLocate) {
    return CheckShardCount(*request.family, code, inputs.size());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateIndexes(const Indexes& indexes, uint32_t limit, std::string_view list_name) {
  std::vector<bool> seen(limit);
  for (const uint32_t index : indexes) {
    if (index >= limit) {
      return InvalidArgument("%s index %d is out of range; expected less than %d", list_name, index,
                             limit);
    }
    if (seen[index]) {
      return InvalidArgument("%s index %d is repeated; expected distinct indexes", list_name,
                             index);
    }
    seen[index] = true;
  }
  return absl::OkStatus();
}

absl::Status ValidateRequest(StripeRequest& request, size_t max_output_count) {
  PlanRequest& plan_request = request.plan_request;
  CodeSpec& code = plan_request.code;
  ASSIGN_OR_RETURN(request.family, CheckCode(code));
  code.name = request.family->name;
  if (request.input_indexes.empty()) {
    return InvalidArgument("the request has no shards; expected at least 1");
  }
  RETURN_IF_ERROR(CheckShardBytes(*request.family, request.job.shard_bytes));

  Indexes& inputs = plan_request.input_indexes = SortIndexes(request.input_indexes);
  if (request.old_and_new) RETURN_IF_ERROR(CollapsePairs(inputs));
  const bool outputs_all_parity =
      request.operation == Operation::kEncode || request.operation == Operation::kUpdate;
  RETURN_IF_ERROR(outputs_all_parity ? ValidateIndexes(inputs, code.k, "data shard")
                                     : ValidateIndexes(inputs, code.shard_count(), "shard"));
  RETURN_IF_ERROR(ValidateIndexes(request.output_indexes, code.shard_count(), "wanted"));
  if (const size_t output_count = outputs_all_parity ? code.m : request.output_indexes.size();
      output_count > max_output_count) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the stripe has %d output shards, and the reply can hold %d more; send smaller batches",
        output_count, max_output_count));
  }
  if (outputs_all_parity) request.output_indexes = MakeIndexRange(code.k, code.m);
  RETURN_IF_ERROR(ValidateShardCounts(request));

  std::ranges::set_difference(SortIndexes(request.output_indexes), inputs,
                              std::back_inserter(plan_request.output_indexes));
  if (request.operation == Operation::kUpdate) {
    plan_request.kind = request.old_and_new ? PlanRequest::Kind::kPairContribution
                                            : PlanRequest::Kind::kContribution;
  }
  return absl::OkStatus();
}

}  // namespace parityd
