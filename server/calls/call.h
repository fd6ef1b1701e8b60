#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "common/rpc/completion.h"
#include "server/calls/read_history.h"
#include "server/memory/budget.h"
#include "server/metrics/call_metrics.h"
#include "server/scheduling/fair_thread_pool.h"

namespace parityd {

struct CallTimeouts {
  // For a client that does not send or receive the message that its call is waiting for.
  absl::Duration stall = absl::Seconds(30);
  // For memory, after which a unary call is rejected.
  absl::Duration admission = absl::Seconds(2);
};

// What every call needs to move its messages.
struct CallEnvironment {
  MemoryBudget& budget;
  ReadHistory& read_history;
  FairThreadPool& copy_pool;  // Parses and stages large requests.
  CallMetrics& metrics;
  CallTimeouts timeouts;
};

// One call to CoderService: reads within the memory budget, writes and the final status. It lives
// while a completion or a job holds it.
//
// Unary calls are served as streams too, because gRPC would otherwise receive the whole request
// before the daemon could reject it.
class Call : public std::enable_shared_from_this<Call> {
 public:
  using Stream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;
  // A stream waits for memory without a timeout, and can be rejected only at its start.
  enum class Kind { kUnary, kStream };

  Call(Kind kind, const CallEnvironment& environment)
      : environment_(environment), is_stream_(kind == Kind::kStream) {}
  virtual ~Call();

  // Reads the metadata and starts the call, unless the daemon is draining. Flow control admits
  // `window_bytes` before a read.
  void Begin(std::string_view method, grpc::CompletionQueue& queue, uint64_t window_bytes,
             bool is_draining);

  // Releases the memory of a slow read, and cancels a stalled call. Call it periodically.
  void CheckProgress(absl::Time now);

  std::shared_ptr<const void> registration;
  grpc::ServerContext server_context;
  Stream stream{&server_context};
  const std::shared_ptr<std::atomic<bool>> cancelled = std::make_shared<std::atomic<bool>>();

 protected:
  using Reservation = MemoryBudget::Reservation;

  virtual void Start() = 0;

  const CallContext& context() const { return context_; }
  bool is_local() const { return is_local_; }

  // These keep the call alive until their callbacks have run, which is never before they return.
  // Read first waits for memory, and holds it until the next Read or TakeMessageReservation.
  void Read(grpc::ByteBuffer* message, Completion completion);
  void Write(const grpc::ByteBuffer& reply, Completion completion);
  // For the message just read, resized to `bytes`.
  Reservation TakeMessageReservation(uint64_t bytes);
  // `callback` runs immediately if staging is free.
  void ReserveStaging(uint64_t bytes,
                      std::move_only_function<void(absl::StatusOr<Reservation>)> callback);
  void RunOnCopyPool(std::move_only_function<void()> task);

  // Only the first of these has an effect.
  void Finish(const absl::Status& status);
  // `needs_retry` is for a batch in which some stripes are UNAVAILABLE.
  void FinishWithReply(const absl::StatusOr<grpc::ByteBuffer>& reply, bool needs_retry = false);

  // A tag that keeps the call alive until `completion` has run.
  void* MakeOwningTag(Completion completion = [](bool) {});

  // Recorded when the call is destroyed. Subclasses fill in the code and the byte counts.
  CallRecord record_;

 private:
  uint64_t GetExpectedMessageBytes() const;
  bool ExpectsSmallMessage() const;
  // Reserves what flow control admits before a read, or rejects the call and returns false.
  bool ReserveWindow();
  // `callback` runs on another thread, with nothing after a timeout or cancellation.
  void WaitForMemory(const MemoryRequest& request, MemoryBudget::Callback callback);
  void StartRead(Reservation reservation, grpc::ByteBuffer* message, Completion completion);
  void ReleaseSlowReadMemory(absl::Time now);
  bool MarkFinished();

  const CallEnvironment environment_;
  const bool is_stream_;
  grpc::CompletionQueue* queue_ = nullptr;
  CallContext context_;
  bool is_local_ = false;
  bool is_draining_ = false;
  absl::Time start_time_;
  uint64_t window_bytes_ = 0;
  uint64_t history_key_ = 0;
  bool has_read_ = false;

  std::mutex mutex_;
  Reservation window_reservation_;
  uint64_t reserved_window_bytes_ = 0;
  Reservation read_reservation_;
  bool is_read_slow_ = false;  // Its reservation has moved to MemoryUse::kUnread.
  absl::Time read_start_time_ = absl::InfiniteFuture();
  absl::Time write_start_time_ = absl::InfiniteFuture();
  bool is_finished_ = false;
};

}  // namespace parityd
