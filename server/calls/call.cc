#include "server/calls/call.h"

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"
#include "common/rpc/protocol.h"
#include "server/calls/error_metadata.h"
#include "server/calls/limits.h"

namespace parityd {
namespace {

// The estimate for a request until it is read: the default limit of stock gRPC programs.
constexpr uint64_t kDefaultRequestBytes = 4 * kMiB;

std::string_view GetMetadata(const grpc::ServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

absl::Status MakeMemoryFullError() {
  return absl::UnavailableError("the daemon's --memory is full; retry");
}

}  // namespace

Call::~Call() {
  if (record_.method.empty()) return;
  const absl::Time now = absl::Now();
  record_.duration = now - start_time_;
  if (*cancelled) {
    record_.status = now >= context_.deadline ? absl::StatusCode::kDeadlineExceeded
                                              : absl::StatusCode::kCancelled;
  }
  environment_.metrics.Record(record_);
}

void Call::Begin(std::string_view method, grpc::CompletionQueue& queue, uint64_t window_bytes,
                 bool is_draining) {
  record_.method = method;
  queue_ = &queue;
  window_bytes_ = window_bytes;
  is_draining_ = is_draining;
  start_time_ = absl::Now();
  const std::string peer = server_context.peer();
  is_local_ = peer.starts_with("unix:");
  std::string_view client = GetMetadata(server_context, kClientHeader);
  // Without the port, so that more connections do not increase a client's share.
  if (client.empty()) client = std::string_view(peer).substr(0, peer.rfind(':'));
  context_ = {.deadline = absl::FromChrono(server_context.deadline()),
              .cancelled = cancelled,
              .client_id = std::hash<std::string_view>()(client),
              .background = GetMetadata(server_context, kPriorityHeader) == kBackgroundPriority};
  history_key_ = absl::HashOf(context_.client_id, context_.background, method.data());

  if (is_draining) return Finish(absl::UnavailableError("the daemon is stopping"));
  if (!is_stream_ || ReserveWindow()) Start();
}

void Call::CheckProgress(absl::Time now) {
  // A stalled call without a deadline also times out, even if memory is not short.
  constexpr int kAbandonedStallFactor = 20;
  std::unique_lock lock(mutex_);
  ReleaseSlowReadMemory(now);
  const absl::Duration write_time = now - write_start_time_;
  const absl::Duration stall_time = std::max(write_time, now - read_start_time_);
  lock.unlock();

  const absl::Duration timeout = environment_.timeouts.stall;
  if (stall_time < timeout) return;
  const bool blocks_others = now - environment_.budget.GetLastShortageTime() < timeout;
  const bool is_abandoned =
      server_context.deadline() == std::chrono::system_clock::time_point::max() &&
      stall_time >= kAbandonedStallFactor * timeout;
  if (blocks_others || is_abandoned || (is_stream_ && write_time >= timeout)) {
    server_context.TryCancel();
  }
}

void Call::ReleaseSlowReadMemory(absl::Time now) {
  constexpr absl::Duration kSlowReadTime = absl::Milliseconds(200);
  constexpr absl::Duration kIdleReadTime = absl::Seconds(1);
  const absl::Duration read_time = now - read_start_time_;
  if (read_time < kSlowReadTime) return;
  MemoryBudget& budget = environment_.budget;
  if (!is_read_slow_) {
    // The read is waiting for its client, so another may start.
    const uint64_t bytes = GetExpectedMessageBytes();
    const bool fits_window = is_stream_ && reserved_window_bytes_ >= bytes;
    if (auto reservation = budget.TryReserve({MemoryUse::kUnread, fits_window ? 1 : bytes})) {
      read_reservation_ = *std::move(reservation);
      is_read_slow_ = true;
    }
  }
  // An idle read holds no memory, so its estimate must not block others. While large reads keep
  // finishing, a long read is more likely slowed by load, and keeps its estimate for longer.
  const bool is_busy = now - environment_.read_history.GetLastLargeReadTime() < kIdleReadTime;
  if (read_time >= (is_busy ? 5 : 1) * kIdleReadTime &&
      now - budget.GetLastShortageTime() < kIdleReadTime) {
    is_read_slow_ = true;
    read_reservation_.Resize(0);
    window_reservation_.Resize(std::min(reserved_window_bytes_, kCallStateBytes));
  }
}

uint64_t Call::GetExpectedMessageBytes() const {
  const uint64_t recent = environment_.read_history.GetRecentSize(history_key_);
  return recent == 0 ? kDefaultRequestBytes : recent;
}

// A client with no recorded request size is classified as small.
bool Call::ExpectsSmallMessage() const {
  return !context_.background &&
         environment_.read_history.GetRecentSize(history_key_) <= kSmallCallBytes;
}

bool Call::ReserveWindow() {
  const uint64_t bytes = kCallStateBytes + std::min(window_bytes_, GetExpectedMessageBytes());
  // Idle streams would fill the reserve for small calls.
  auto reservation = environment_.budget.TryReserve(
      {MemoryUse::kUnread, bytes, !is_stream_ && ExpectsSmallMessage()});
  if (!reservation) {
    Finish(MakeMemoryFullError());
    return false;
  }
  const std::lock_guard lock(mutex_);
  window_reservation_ = *std::move(reservation);
  reserved_window_bytes_ = bytes;
  return true;
}

void Call::RunOnCopyPool(std::move_only_function<void()> task) {
  environment_.copy_pool.Submit(context_,
                                [self = shared_from_this(), task = std::move(task)]() mutable {
                                  std::exchange(task, nullptr)();
                                });
}

void Call::WaitForMemory(const MemoryRequest& request, MemoryBudget::Callback callback) {
  const bool copies_much = request.use == MemoryUse::kStaging && !request.is_small_call;
  const absl::Time deadline =
      is_stream_ ? absl::InfiniteFuture() : absl::Now() + environment_.timeouts.admission;
  environment_.budget.ReserveAsync(
      request, context_, deadline,
      [this, self = shared_from_this(), copies_much,
       callback = std::move(callback)](std::optional<Reservation> reservation) mutable {
        auto resume = [callback = std::move(callback),
                       reservation = std::move(reservation)]() mutable {
          callback(std::move(reservation));
        };
        if (copies_much) return RunOnCopyPool(std::move(resume));
        PostCallback(*queue_, [self, resume = std::move(resume)](bool) mutable {
          auto(std::move(resume))();
        });
      });
}

void Call::Read(grpc::ByteBuffer* message, Completion completion) {
  TakeMessageReservation(0);
  // Any call may be a client's first large one, but the messages of a stream are alike.
  const uint64_t min_bytes =
      std::exchange(has_read_, true) ? kCallStateBytes : kDefaultRequestBytes;
  const MemoryRequest request{is_stream_ ? MemoryUse::kStreamMessage : MemoryUse::kUnaryMessage,
                              std::max(GetExpectedMessageBytes(), min_bytes),
                              !is_stream_ && ExpectsSmallMessage()};
  if (auto reservation = environment_.budget.TryReserve(request)) {
    return StartRead(*std::move(reservation), message, std::move(completion));
  }
  if (!is_stream_ && !ReserveWindow()) return;
  WaitForMemory(request,
                [this, message, completion = std::move(completion)](auto reservation) mutable {
                  if (reservation) {
                    return StartRead(*std::move(reservation), message, std::move(completion));
                  }
                  is_stream_ ? completion(false) : Finish(MakeMemoryFullError());
                });
}

void Call::StartRead(Reservation reservation, grpc::ByteBuffer* message, Completion completion) {
  const std::lock_guard lock(mutex_);
  if (is_finished_) return;
  if (!is_stream_) window_reservation_.Resize(reserved_window_bytes_ = 0);
  read_reservation_ = std::move(reservation);
  is_read_slow_ = false;
  read_start_time_ = absl::Now();
  stream.Read(message,
              MakeOwningTag([this, message, completion = std::move(completion)](bool ok) mutable {
                const size_t bytes = ok ? message->Length() : 0;
                if (ok) environment_.read_history.RecordRead(history_key_, bytes);
                {
                  const std::lock_guard read_lock(mutex_);
                  read_start_time_ = absl::InfiniteFuture();
                  read_reservation_.Resize(kCallStateBytes + bytes);
                  window_reservation_.Resize(reserved_window_bytes_);
                }
                if (bytes <= kSmallCallBytes) return completion(ok);
                // Parsing and copying a large message would delay small calls on this thread.
                RunOnCopyPool([completion = std::move(completion)]() mutable { completion(true); });
              }));
}

Call::Reservation Call::TakeMessageReservation(uint64_t bytes) {
  std::unique_lock lock(mutex_);
  Reservation reservation = std::move(read_reservation_);
  lock.unlock();
  reservation.Resize(bytes);
  return reservation;
}

void Call::ReserveStaging(uint64_t bytes,
                          std::move_only_function<void(absl::StatusOr<Reservation>)> callback) {
  if (absl::Status status = context_.CheckActive(); !status.ok()) return callback(status);
  const MemoryRequest request{MemoryUse::kStaging, bytes,
                              !context_.background && bytes <= kSmallCallBytes};
  if (auto reservation = environment_.budget.TryReserve(request)) {
    return callback(*std::move(reservation));
  }
  WaitForMemory(request, [callback = std::move(callback)](auto reservation) mutable {
    if (reservation) return callback(*std::move(reservation));
    callback(absl::UnavailableError("the daemon's staging memory is full; retry"));
  });
}

void Call::Write(const grpc::ByteBuffer& reply, Completion completion) {
  const std::lock_guard lock(mutex_);
  write_start_time_ = absl::Now();
  stream.Write(reply, MakeOwningTag([this, completion = std::move(completion)](bool ok) mutable {
                 {
                   const std::lock_guard write_lock(mutex_);
                   write_start_time_ = absl::InfiniteFuture();
                 }
                 completion(ok);
               }));
}

bool Call::MarkFinished() {
  const std::lock_guard lock(mutex_);
  write_start_time_ = absl::Now();
  return !std::exchange(is_finished_, true);
}

void Call::Finish(const absl::Status& status) {
  if (!MarkFinished()) return;
  record_.status = status.code();
  if (!status.ok()) AddErrorMetadata(server_context, status);
  if (absl::IsUnavailable(status) && !*cancelled) {
    // Another daemon will take the call of a draining one, so this one's load is irrelevant.
    AddRetryDelay(server_context,
                  is_draining_ ? kMinRetryDelay : environment_.budget.RecordRejection(absl::Now()));
  }
  stream.Finish(ToGrpcStatus(status), MakeOwningTag());
}

void Call::FinishWithReply(const absl::StatusOr<grpc::ByteBuffer>& reply, bool needs_retry) {
  if (!reply.ok()) return Finish(reply.status());
  if (!MarkFinished()) return;
  if (needs_retry && !*cancelled) {
    AddRetryDelay(server_context, environment_.budget.RecordRejection(absl::Now()));
  }
  stream.WriteAndFinish(*reply, {}, grpc::Status::OK, MakeOwningTag());
}

void* Call::MakeOwningTag(Completion completion) {
  return MakeCompletionTag(
      [self = shared_from_this(), completion = std::move(completion)](bool ok) mutable {
        std::exchange(completion, nullptr)(ok);  // Its captures are destroyed before the call.
      });
}

}  // namespace parityd
