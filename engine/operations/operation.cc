#include "engine/operations/operation.h"

#include <algorithm>
#include <utility>

#include "common/shard_crcs.h"
#include "common/status_macros.h"
#include "engine/operations/inconsistent_stripes.h"
#include "engine/operations/request_job.h"

namespace parityd {
namespace {

// Copies the outputs that are also inputs, and sets their entries of `crcs`, unless that is empty.
absl::Status CopyPassthroughShards(const StripeRequest& request, std::vector<uint32_t>& crcs) {
  const Job& job = request.job;
  Indexes indexes = request.output_indexes;
  std::erase_if(indexes, [&](uint32_t index) {
    return std::ranges::binary_search(request.plan_request.output_indexes, index);
  });
  const Indexes inputs = FindPositions(indexes, request.input_indexes);
  const Indexes outputs = FindPositions(indexes, request.output_indexes);
  for (size_t stripe = 0; stripe < job.stripe_count; ++stripe) {
    RETURN_IF_ERROR(job.context.CheckActive());
    for (size_t i = 0; i < indexes.size(); ++i) {
      const uint32_t crc =
          CopySharedWithCrc(job.outputs.GetShard(outputs[i], stripe),
                            job.inputs.GetShard(inputs[i], stripe), job.shard_bytes);
      if (crcs.empty()) continue;
      if (!request.expected_crcs.empty()) {
        RETURN_IF_ERROR(CheckCrc(indexes[i], crc, request.expected_crcs[inputs[i]].value_or(crc)));
      }
      crcs[job.inputs.size() + outputs[i]] = crc;
    }
  }
  return absl::OkStatus();
}

void HandleInconsistency(Executor& executor, const StripeRequest& request, OperationResult result,
                         OperationCallback callback) {
  if (request.operation != Operation::kVerify && request.job.stripe_count == 1) {
    return executor.RunOnHost(request.job.context,
                              [&request, callback = std::move(callback)]() mutable {
                                callback({{DescribeInconsistency(request)}});
                              });
  }
  if (request.operation != Operation::kVerify) {
    return callback(
        {{absl::DataLossError(absl::StrFormat("the shards of at least 1 of the %d stripes "
                                              "contradict each other; Verify lists the stripes",
                                              request.job.stripe_count))}});
  }
  FindInconsistentStripes(executor, request,
                          [result = std::move(result), callback = std::move(callback)](
                              absl::StatusOr<Indexes> stripes) mutable {
                            result.status = stripes.status();
                            if (stripes.ok()) result.inconsistent_stripes = *std::move(stripes);
                            callback(std::move(result));
                          });
}

}  // namespace

void RunOperation(Executor& executor, const StripeRequest& request, OperationCallback callback) {
  if (request.operation == Operation::kLocate) {
    return RunLocate(
        executor, request,
        [callback = std::move(callback)](JobResult result, Corrections corrections) mutable {
          callback({std::move(result), std::move(corrections)});
        });
  }
  if (request.job.is_on_device() &&
      request.output_indexes.size() != request.plan_request.output_indexes.size()) {
    return callback({{InvalidArgument(
        "%d wanted shards are also given; expected none with device buffers",
        request.output_indexes.size() - request.plan_request.output_indexes.size())}});
  }
  RunRequestJob(
      executor, request,
      [&executor, &request, callback = std::move(callback)](JobResult result) mutable {
        if (result.status.ok() && !result.consistent) {
          return HandleInconsistency(executor, request, {std::move(result)}, std::move(callback));
        }
        if (!result.status.ok() ||
            request.output_indexes.size() == request.plan_request.output_indexes.size()) {
          return callback({std::move(result)});
        }
        executor.RunOnHost(request.job.context, [&request, result = std::move(result),
                                                 callback = std::move(callback)]() mutable {
          result.status = CopyPassthroughShards(request, result.crcs);
          callback({std::move(result)});
        });
      });
}

}  // namespace parityd
