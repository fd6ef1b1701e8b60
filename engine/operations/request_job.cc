#include "engine/operations/request_job.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "common/crc32c.h"
#include "common/non_temporal_copy.h"
#include "common/shard_crcs.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

absl::Status CheckInputCrcs(const StripeRequest& request, std::span<const uint32_t> actual) {
  for (size_t i = 0; i < request.expected_crcs.size(); ++i) {
    const uint32_t expected = request.expected_crcs[i].value_or(actual[i]);
    if (expected == actual[i]) continue;
    const uint32_t index = request.input_indexes[i];
    return request.crcs_from_client ? CheckCrc(index, actual[i], expected)
                                    : absl::InternalError(absl::StrFormat(
                                          "shard %d changed in the daemon's memory", index));
  }
  return absl::OkStatus();
}

// For a plan without steps, whose inputs no device reads.
JobResult ComputeCrcsOnHost(const StripeRequest& request) {
  const Job& job = request.job;
  JobResult result{.devices = "none"};
  if (job.stripe_count > 1) return result;
  for (const uint8_t* input : job.inputs.shards) {
    result.crcs.push_back(Crc32c({input, job.shard_bytes}));
  }
  result.crcs.resize(job.shard_count());
  result.status = CheckInputCrcs(request, result.crcs);
  return result;
}

// The position among the request's inputs and outputs of each of the plan's. Empty if the two
// orders are equal.
Indexes GetPlanOrder(const StripeRequest& request, const ShardPlan& plan) {
  if (plan.input_indexes == request.input_indexes && plan.output_indexes == request.output_indexes)
    return {};
  Indexes order = FindPositions(plan.input_indexes, request.input_indexes);
  for (const uint32_t position : FindPositions(plan.output_indexes, request.output_indexes)) {
    order.push_back(request.input_indexes.size() + position);
  }
  return order;
}

void SubmitJob(Executor& executor, const StripeRequest& request,
               std::shared_ptr<const VerifiablePlan> plan, bool rerun_on_private_copy,
               JobCallback callback) {
  Job job = request.job;
  job.plan = plan;
  job.rerun_on_private_copy = rerun_on_private_copy;
  Indexes order = GetPlanOrder(request, *plan);
  const size_t input_count = job.inputs.size();
  job.outputs.shards.resize(plan->output_indexes.size());
  for (size_t i = 0; i < order.size(); ++i) {
    if (i < input_count) {
      job.inputs.shards[i] = request.job.inputs.shards[order[i]];
    } else {
      job.outputs.shards[i - input_count] = request.job.outputs.shards[order[i] - input_count];
    }
  }
  if (std::ranges::all_of(request.expected_crcs, &std::optional<uint32_t>::has_value)) {
    job.input_crcs.resize(request.expected_crcs.size());
    for (size_t i = 0; i < job.input_crcs.size(); ++i) {
      job.input_crcs[i] = *request.expected_crcs[order.empty() ? i : order[i]];
    }
  }

  executor.Submit(std::move(job), [&executor, &request, plan = std::move(plan),
                                   rerun_on_private_copy, order = std::move(order),
                                   callback = std::move(callback)](JobResult result) mutable {
    if (!result.status.ok() || request.job.stripe_count > 1) return callback(std::move(result));
    if (!order.empty()) {
      std::vector<uint32_t> crcs(request.job.shard_count());
      for (size_t i = 0; i < order.size(); ++i) crcs[order[i]] = result.crcs[i];
      result.crcs = std::move(crcs);
    }
    result.status = CheckInputCrcs(request, result.crcs);
    // Either the upload or the client's CRC is wrong. A run on a private copy shows which.
    if (!result.status.ok() && request.job.is_shared() && !request.job.is_on_device() &&
        !rerun_on_private_copy) {
      return SubmitJob(executor, request, std::move(plan), true, std::move(callback));
    }
    callback(std::move(result));
  });
}

}  // namespace

void RunRequestJob(Executor& executor, const StripeRequest& request, JobCallback callback) {
  executor.GetPlan(
      request.plan_request, request.job.context,
      [&executor, &request, callback = std::move(callback)](auto plan) mutable {
        if (!plan.ok()) return callback({plan.status()});
        if ((*plan)->plan.check_count == 0 &&
            (request.operation == Operation::kVerify || request.operation == Operation::kLocate)) {
          return callback({absl::FailedPreconditionError(
              absl::StrFormat("none of the %d shards is spare; expected at least 1 spare shard",
                              request.input_indexes.size()))});
        }
        if ((*plan)->plan.steps.empty()) return callback(ComputeCrcsOnHost(request));
        SubmitJob(executor, request, *std::move(plan), false, std::move(callback));
      });
}

Indexes FindPositions(const Indexes& indexes, const Indexes& list) {
  if (indexes.empty()) return {};
  // A linked list of positions for each index.
  Indexes first(std::ranges::max(list) + 1);
  Indexes next(list.size());
  for (uint32_t i = list.size(); i-- > 0;) next[i] = std::exchange(first[list[i]], i);
  Indexes positions;
  positions.reserve(indexes.size());
  for (const uint32_t index : indexes) {
    positions.push_back(std::exchange(first[index], next[first[index]]));
  }
  return positions;
}

uint32_t CopySharedWithCrc(uint8_t* destination, const uint8_t* source, size_t bytes) {
  alignas(64) std::array<uint8_t, size_t{32} << 10> snapshot;
  uint32_t crc = 0;
  for (size_t offset = 0; offset < bytes; offset += snapshot.size()) {
    const size_t size = std::min(snapshot.size(), bytes - offset);
    std::memcpy(snapshot.data(), source + offset, size);
    crc = Crc32c({snapshot.data(), size}, crc);
    CopyNonTemporal(destination + offset, snapshot.data(), size);
  }
  return crc;
}

}  // namespace parityd
