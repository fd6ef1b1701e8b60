#include "client/library/batch_operations.h"

#include <memory>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "client/library/stride_detection.h"
#include "common/status_macros.h"

namespace parityd::internal {
namespace {

bool UsesShardCrcs(const CallOptions& options) {
  return !options.input_crcs.empty() || options.crcs != nullptr || options.caller_verifies_outputs;
}

absl::Status PrepareStridedOperation(const ClientResources& resources, const Code& code,
                                     const CallOptions& options, StridedOperation& operation) {
  if (UsesShardCrcs(options)) {
    return InvalidArgument(
        "input_crcs, crcs or caller_verifies_outputs is set; a strided batch has no per-shard "
        "CRCs");
  }
  RETURN_IF_ERROR(resources.CheckShardBytes(code, operation.batch.shard_bytes));
  RETURN_IF_ERROR(operation.CheckLayouts(*resources.buffers));
  if (operation.request.operation() == v1::CodeStridedRequest::OPERATION_VERIFY) {
    operation.consistent.assign(operation.batch.stripe_count, true);
  }
  return absl::OkStatus();
}

void RunStridedOperation(OperationRunner runner, v1::CodeStridedRequest::Operation kind,
                         const Code& code, StridedBatch batch, const CallOptions& options,
                         std::function<void(StridedOperation&)> done) {
  const auto operation = std::make_shared<StridedOperation>(kind, code, std::move(batch));
  std::deque<RequestPartition> partitions;
  if (operation->batch.stripe_count > 0) {
    operation->status = PrepareStridedOperation(runner.resources, code, options, *operation);
    if (operation->status.ok()) {
      partitions = PartitionStridedBatch(*operation, runner.resources.GetPartitionLimits());
    }
  }
  runner.Run({"CodeStrided", std::move(partitions), options,
              [operation, done = std::move(done)] { done(*operation); }});
}

// Whether a strided batch that ended with `status` might have had another result for some stripes.
bool MayDependOnStripe(const absl::Status& status) {
  return !status.ok() && !absl::IsCancelled(status) && !absl::IsDeadlineExceeded(status) &&
         !absl::IsUnavailable(status) && !absl::IsAborted(status);
}

template <typename StripeArguments>
void RunBatch(OperationRunner runner, v1::CodeStridedRequest::Operation kind, const Code& code,
              std::span<const StripeArguments> stripes, const CallOptions& options,
              BatchCallback done) {
  std::optional<StridedBatch> batch;
  if (!UsesShardCrcs(options) && !options.check_shared) batch = DetectStridedBatch(code, stripes);
  const SharedBuffers& buffers = *runner.resources.buffers;
  if (!batch || buffers.CrossesRegionBoundary(batch->inputs.memory) ||
      buffers.CrossesRegionBoundary(batch->outputs.memory)) {
    return RunStripeList(runner, code, stripes, options, std::move(done));
  }
  auto report_or_retry = [runner, code, options, deadline = absl::Now() + options.timeout,
                          done = std::move(done)](const StridedOperation& operation) {
    if (!MayDependOnStripe(operation.status)) {
      return done(std::vector(operation.batch.stripe_count, operation.status));
    }
    CallOptions retry_options = options;
    retry_options.timeout = deadline - absl::Now();
    RunStripeList(runner, code, ExpandStridedBatch<StripeArguments>(operation.batch), retry_options,
                  done);
  };
  RunStridedOperation(runner, kind, code, *std::move(batch), options, std::move(report_or_retry));
}

}  // namespace

void RunStrided(OperationRunner runner, v1::CodeStridedRequest::Operation kind, const Code& code,
                const StridedBatch& batch, const CallOptions& options,
                Client::Callback<absl::Status> done) {
  RunStridedOperation(
      runner, kind, code, batch, options,
      [done = std::move(done)](const StridedOperation& operation) { done(operation.status); });
}

void RunStridedVerify(OperationRunner runner, const Code& code, const StridedBatch& batch,
                      const CallOptions& options,
                      Client::Callback<absl::StatusOr<std::vector<bool>>> done) {
  RunStridedOperation(runner, v1::CodeStridedRequest::OPERATION_VERIFY, code, batch, options,
                      [done = std::move(done)](StridedOperation& operation) {
                        operation.status.ok() ? done(std::move(operation.consistent))
                                              : done(operation.status);
                      });
}

void RunEncodeBatch(OperationRunner runner, const Code& code, std::span<const EncodeStripe> stripes,
                    const CallOptions& options, BatchCallback done) {
  RunBatch(runner, v1::CodeStridedRequest::OPERATION_ENCODE, code, stripes, options,
           std::move(done));
}

void RunReconstructBatch(OperationRunner runner, const Code& code,
                         std::span<const ReconstructStripe> stripes, const CallOptions& options,
                         BatchCallback done) {
  RunBatch(runner, v1::CodeStridedRequest::OPERATION_RECONSTRUCT, code, stripes, options,
           std::move(done));
}

}  // namespace parityd::internal
