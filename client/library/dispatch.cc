#include "client/library/dispatch.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/library/response_errors.h"
#include "client/library/rpc_attempt.h"
#include "common/arithmetic.h"
#include "common/error_reason.h"
#include "common/rpc/completion.h"

namespace parityd::internal {
namespace {

constexpr size_t kMaxRpcsInFlight = 8;
constexpr size_t kMaxBytesInFlight = 32 * kMiB;
// From this size, a message's CRCs take longer than handing it to another thread.
constexpr size_t kLargeMessageBytes = kMiB;
constexpr int kMaxCrcRetries = 3;

// A retry carries only the tiles that failed.
struct InFlightRpc : RequestPartition {
  InFlightRpc(RequestPartition partition, Backoff retry_policy)
      : RequestPartition(std::move(partition)), backoff(retry_policy) {}

  bool is_batch() const { return tiles.size() > 1; }
  wire::Nesting nesting() const {
    return is_batch() ? wire::Nesting::kWrapped : wire::Nesting::kBare;
  }

  Backoff backoff;
  int crc_retry_count = 0;
  bool can_use_pool = true;

  // The state of the current attempt.
  PoolBlock pool_block;
  std::optional<RpcAttempt> attempt;
  std::weak_ptr<const void> buffer_reference;  // Alive while gRPC reads the caller's buffers.
  grpc::ByteBuffer response;
  grpc::Status status;
};

class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  Dispatcher(ClientResources& resources, std::shared_ptr<grpc::CompletionQueue> queue,
             ClientOperation operation)
      : resources_(resources),
        queue_(std::move(queue)),
        operation_(std::move(operation)),
        deadline_(absl::Now() + operation_.options.timeout) {}

  // Starts as many RPCs as the limits allow, or finishes the operation if none are left.
  void StartNextRpcs(const InFlightRpc* finished = nullptr) {
    std::unique_lock lock(mutex_);
    if (finished != nullptr) {
      --rpc_count_;
      bytes_in_flight_ -= finished->message_bytes;
    }
    std::vector<RpcPointer> ready;
    for (auto& waiting = operation_.partitions;
         !waiting.empty() && rpc_count_ < kMaxRpcsInFlight && bytes_in_flight_ < kMaxBytesInFlight;
         waiting.pop_front()) {
      if (!waiting.front().tiles[0]->result.ok()) continue;
      ++rpc_count_;
      bytes_in_flight_ += waiting.front().message_bytes;
      ready.push_back(std::make_shared<InFlightRpc>(
          std::move(waiting.front()),
          Backoff(deadline_, resources_.connections.options().connect_timeout)));
    }
    const bool is_finished = rpc_count_ == 0;
    lock.unlock();
    for (const RpcPointer& rpc : ready) {
      if (rpc == ready.back() || rpc->message_bytes < kLargeMessageBytes) {
        PrepareAttempt(rpc);
      } else {
        PostCallback(*queue_,
                     [self = shared_from_this(), rpc](bool) { self->PrepareAttempt(rpc); });
      }
    }
    if (!is_finished) return;
    if (std::string* device = operation_.options.device) *device = absl::StrJoin(devices_, ", ");
    operation_.done();
  }

 private:
  using RpcPointer = std::shared_ptr<InFlightRpc>;

  void PrepareAttempt(const RpcPointer& rpc) {
    size_t unshared_bytes = 0;
    for (const auto& tile : rpc->tiles) unshared_bytes += tile->GetUnsharedBytes();
    if (rpc->can_use_pool) rpc->pool_block = resources_.pool.AcquireBlock(unshared_bytes);
    ParallelPass pass;
    for (size_t offset = 0; const auto& tile : rpc->tiles) {
      const size_t bytes = tile->GetUnsharedBytes();
      tile->PrepareInputs(
          rpc->pool_block ? rpc->pool_block->GetSubslice(offset, bytes) : PoolSlice(), pass);
      offset += bytes;
    }
    std::move(pass).Start(resources_.workers,
                          [self = shared_from_this(), rpc] { self->SendRequest(rpc); });
  }

  void SendRequest(const RpcPointer& rpc) {
    rpc->attempt.emplace(resources_.connections, deadline_, operation_.options);
    grpc::GenericClientAsyncResponseReader* call = nullptr;  // Owned by the call's arena.
    {
      const auto buffer_reference = std::make_shared<char>();
      rpc->buffer_reference = buffer_reference;
      wire::Outgoing request(rpc->nesting());
      for (const auto& tile : rpc->tiles) tile->AddToRequest(buffer_reference, request);
      call = rpc->attempt->connection->stub
                 .PrepareUnaryCall(&rpc->attempt->context,
                                   absl::StrCat("/parityd.v1.CoderService/", operation_.method,
                                                rpc->is_batch() ? "Batch" : ""),
                                   request.Finish(), queue_.get())
                 .release();
    }
    call->StartCall();
    call->Finish(
        &rpc->response, &rpc->status,
        MakeCompletionTag([self = shared_from_this(), rpc](bool) { self->HandleResponse(rpc); }));
  }

  void HandleResponse(const RpcPointer& rpc) {
    absl::Status status = rpc->attempt->TranslateStatus(rpc->status);
    if (status.ok()) status = ParseResponse(*rpc);
    rpc->response.Clear();
    ParallelPass pass;
    for (const auto& tile : rpc->tiles) {
      if (!status.ok()) tile->status = status;
      if (tile->status.ok()) tile->ReadOutputs(pass);
    }
    std::move(pass).Start(resources_.workers, [self = shared_from_this(), rpc] {
      self->ContinueRpc(rpc, self->SelectTilesToRetry(*rpc));
    });
  }

  // Sets each tile's status, or returns an error that applies to all tiles.
  absl::Status ParseResponse(InFlightRpc& rpc) {
    const auto response = wire::Incoming::Parse(rpc.response, rpc.nesting());
    v1::EncodeBatchResponse batch;
    if (!response.ok() || !batch.ParseFromString(response->wrapper_fields)) {
      return MakeMalformedResponseError();
    }
    if (!rpc.is_batch()) batch.add_statuses();
    if (response->stripes.size() != rpc.tiles.size() ||
        batch.statuses_size() != std::ssize(rpc.tiles)) {
      return MakeBadResponseError(absl::StrFormat("has %d stripes and %d statuses, expected %d",
                                                  response->stripes.size(), batch.statuses_size(),
                                                  rpc.tiles.size()));
    }
    for (int i = 0; const auto& tile : rpc.tiles) {
      const v1::StripeStatus& status = batch.statuses(i);
      const wire::Incoming::Stripe& entry = response->stripes[i++];
      tile->status = AttachReason({static_cast<absl::StatusCode>(status.code()), status.message()},
                                  status.reason());
      if (tile->status.ok()) tile->status = tile->ReadResponse(*response, entry);
      if (!tile->status.ok()) continue;

      const std::lock_guard lock(mutex_);
      tile->status = tile->CollectResults(*response);
      if (operation_.options.device != nullptr) RecordDevices(entry.fields);
    }
    return absl::OkStatus();
  }

  void RecordDevices(const std::string& fields) {
    v1::EncodeResponse response;  // `device` has the same field number in every response.
    if (!response.ParseFromString(fields)) return;
    for (const auto name : absl::StrSplit(response.device(), ", ")) devices_.emplace(name);
  }

  // Ends the attempt, removes the tiles that are finished, and returns the delay before a retry.
  absl::Duration SelectTilesToRetry(InFlightRpc& rpc) {
    bool is_unavailable = false;
    bool has_crc_mismatch = false;
    for (const auto& tile : rpc.tiles) {
      if (tile->status.ok()) tile->status = tile->CheckOutputs();
      if (tile->status.ok()) rpc.backoff.Reset();
      is_unavailable |= absl::IsUnavailable(tile->status);
      has_crc_mismatch |= GetReason(tile->status) == kCrcMismatchReason;
    }
    const bool has_server_status = rpc.attempt->HasServerStatus(rpc.status);
    const auto delay =
        is_unavailable ? rpc.backoff.GetRetryDelay(*rpc.attempt, rpc.status) : std::nullopt;
    const bool retries_crc_mismatch = has_crc_mismatch && ++rpc.crc_retry_count <= kMaxCrcRetries;
    rpc.attempt.reset();
    const PoolBlock pool_block = std::move(rpc.pool_block);

    const std::lock_guard lock(mutex_);
    std::erase_if(rpc.tiles, [&](const std::unique_ptr<Tile>& tile) {
      absl::Status& status = tile->status;
      const bool may_still_write = !has_server_status || absl::IsAborted(status);
      const bool lost_pool = pool_block && (absl::IsAborted(status) || absl::IsNotFound(status));
      if (pool_block && (may_still_write || lost_pool)) pool_block->region->invalidated = true;
      if (lost_pool) rpc.can_use_pool = false;

      if (may_still_write && tile->InvalidateOutputBuffers()) {
        status = MentionInvalidatedBuffers(status);
      } else if (tile->result.ok() &&
                 (lost_pool || (delay && absl::IsUnavailable(status)) ||
                  (retries_crc_mismatch && GetReason(status) == kCrcMismatchReason))) {
        return false;
      }
      if (status.ok()) tile->CollectCrcs();
      tile->result.Update(status);
      return true;
    });
    return delay.value_or(absl::ZeroDuration());
  }

  void ContinueRpc(const RpcPointer& rpc, absl::Duration retry_delay) {
    const auto self = shared_from_this();
    if (!rpc->buffer_reference.expired()) {
      // After an early failure, the call or the socket's write queue may still hold the request.
      ScheduleAfterDelay(absl::Milliseconds(1), *queue_,
                         [=](bool) { self->ContinueRpc(rpc, retry_delay); });
    } else if (rpc->tiles.empty()) {
      StartNextRpcs(rpc.get());
    } else if (operation_.options.stop.stop_requested()) {
      CancelBetweenAttempts(*rpc);
    } else if (retry_delay <= absl::ZeroDuration()) {
      PrepareAttempt(rpc);
    } else {
      const absl::Duration stop_poll_interval = std::min(retry_delay, absl::Milliseconds(100));
      ScheduleAfterDelay(stop_poll_interval, *queue_,
                         [=](bool) { self->ContinueRpc(rpc, retry_delay - stop_poll_interval); });
    }
  }

  void CancelBetweenAttempts(const InFlightRpc& rpc) {
    std::unique_lock lock(mutex_);
    for (const auto& tile : rpc.tiles) {
      tile->result.Update(absl::CancelledError("cancelled by CallOptions::stop"));
    }
    lock.unlock();
    StartNextRpcs(&rpc);
  }

  ClientResources& resources_;
  const std::shared_ptr<grpc::CompletionQueue> queue_;
  ClientOperation operation_;
  const absl::Time deadline_;

  std::mutex mutex_;  // Also guards the operation's partitions and its tiles' results.
  size_t rpc_count_ = 0;
  size_t bytes_in_flight_ = 0;
  std::set<std::string> devices_;
};

}  // namespace

void OperationRunner::Run(ClientOperation operation) const {
  std::shared_ptr<grpc::CompletionQueue> caller_queue;
  std::function<void()> done;
  if (is_blocking) {
    caller_queue = std::make_shared<grpc::CompletionQueue>();
    done = std::exchange(operation.done, [caller_queue] { caller_queue->Shutdown(); });
  }
  // A blocked caller completes a single RPC itself. Several RPCs are faster on several threads.
  const bool uses_caller_queue = is_blocking && operation.partitions.size() <= 1;
  if (uses_caller_queue) resources.completion_threads.YieldPolling();
  auto queue = uses_caller_queue ? caller_queue : resources.completion_threads.AcquireQueue();
  std::make_shared<Dispatcher>(resources, std::move(queue), std::move(operation))->StartNextRpcs();
  if (!is_blocking) return;
  RunCompletions(*caller_queue);
  done();
}

}  // namespace parityd::internal
