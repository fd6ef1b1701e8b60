#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "common/arithmetic.h"
#include "engine/operations/call_context.h"
#include "server/memory/arena.h"
#include "server/scheduling/fair_queue.h"

namespace parityd {

// The shortest time that a rejected caller should wait.
inline constexpr absl::Duration kMinRetryDelay = absl::Milliseconds(10);
// The largest foreground request that may use the reserve for small calls.
inline constexpr uint64_t kSmallCallBytes = kMiB;
// Staging is reserved, and split, in multiples of this.
inline constexpr uint64_t kStagingAlignment = 4096;

enum class MemoryUse {
  kPinned,         // Shared regions and the workspaces of progressive encodes.
  kConnection,     // gRPC's buffers for a connection.
  kUnread,         // The bytes that flow control admits before a read, and slow reads.
  kUnaryMessage,   // A request from the start of its read, and then its parsed form.
  kStreamMessage,  // The same for streams, which may be idle for long.
  kPlanning,       // The planner's tables, and large plans.
  kStaging,        // Shards of requests and replies. Its reservations have an address.
};

struct MemoryRequest {
  MemoryUse use = MemoryUse::kPinned;
  uint64_t bytes = 0;
  bool is_small_call = false;  // May also use the reserve that large calls cannot take.
};

// All host memory that --memory limits. Thread-safe; outlives its reservations.
//
// Each use has a quota: a guaranteed amount, and a maximum that it may reach by borrowing from the
// common pool. Requests that do not fit wait in one queue, in which clients get equal bytes. A
// waiter delays only later requests for the same quota, so a call that holds one kind of memory
// while it waits for another cannot deadlock the queue.
class MemoryBudget {
  struct Quota;

 public:
  // Counts against the budget until it is destroyed.
  class Reservation {
   public:
    Reservation() = default;
    Reservation(Reservation&& other) noexcept { *this = std::move(other); }
    Reservation& operator=(Reservation&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(quota_, other.quota_);
      std::swap(bytes_, other.bytes_);
      std::swap(data_, other.data_);
      return *this;
    }
    ~Reservation() { Resize(0); }

    // Never fails, since it reports memory that is already in use. Staging can only shrink.
    void Resize(uint64_t bytes) {
      if (budget_ != nullptr && bytes != bytes_) budget_->Resize(*this, bytes);
    }
    // Keeps the first `bytes`, and returns the rest.
    Reservation Split(uint64_t bytes);

    // Null except for staging, which holds the bytes of earlier calls.
    uint8_t* data() const { return data_; }

   private:
    friend class MemoryBudget;

    MemoryBudget* budget_ = nullptr;
    Quota* quota_ = nullptr;
    uint64_t bytes_ = 0;
    uint8_t* data_ = nullptr;
  };

  struct Stats {
    uint64_t total_bytes = 0;
    uint64_t reserved_bytes = 0;  // The part of the total that is not free.
    uint64_t call_bytes = 0;      // Messages, plans and staging that calls hold.
    uint64_t waiter_count = 0;
    uint64_t rejected_call_count = 0;
  };

  // Receives nothing if the call was cancelled or the wait timed out.
  using Callback = std::move_only_function<void(std::optional<Reservation>)>;

  // `staging` and `fixed_bytes` count against `total_bytes`; the rest is the pool.
  MemoryBudget(uint64_t total_bytes, uint64_t fixed_bytes, std::span<uint8_t> staging);

  // Nothing if the request does not fit, or others are waiting for its quota. An unused quota of
  // heap memory accepts a request of any size.
  std::optional<Reservation> TryReserve(const MemoryRequest& request);

  // `callback` runs once, possibly immediately or inside any Reservation's destructor, so it should
  // only pass the reservation to another thread.
  void ReserveAsync(const MemoryRequest& request, const CallContext& context, absl::Time deadline,
                    Callback callback);

  // UNAVAILABLE if the pool lacks `bytes` now, and RESOURCE_EXHAUSTED if it always will.
  absl::StatusOr<std::shared_ptr<Reservation>> ReservePinned(uint64_t bytes,
                                                             std::string_view purpose);

  // Ends the waits that were cancelled or have timed out. Call it periodically.
  void ExpireWaiters(absl::Time now);

  // Counts a call that gets UNAVAILABLE, and returns how long its client should wait.
  absl::Duration RecordRejection(absl::Time now);

  // When a caller last waited or was rejected.
  absl::Time GetLastShortageTime() const;
  // The most that `use` may hold, without the reserve for small calls.
  uint64_t GetMaxBytes(MemoryUse use) const {
    return quotas_[std::to_underlying(use)][0].max_bytes;
  }
  // The most that gRPC's own buffers may hold now.
  uint64_t GetTransportBufferLimit() const;
  Stats GetStats() const;

 private:
  struct Quota {
    uint64_t GetBorrowedBytes(uint64_t used) const;

    uint64_t guaranteed_bytes = 0;
    uint64_t max_bytes = 0;
    bool is_heap = true;
    std::optional<Arena> arena;
    uint64_t used_bytes = 0;
    size_t waiter_count = 0;
    uint64_t next_bytes = 0;  // The request that last blocked the queue, or a smaller new one.
    bool is_blocked = false;  // During a scan of the queue: an earlier waiter did not fit.
  };
  struct Waiter {
    std::span<Quota> quotas;
    uint64_t bytes = 0;
    std::shared_ptr<const std::atomic<bool>> cancelled;
    absl::Time deadline;
    Callback callback;
    std::optional<Reservation> reservation;
  };
  using Lock = std::unique_lock<std::mutex>;

  void Resize(Reservation& reservation, uint64_t bytes);
  // These need the lock.
  std::span<Quota> GetQuotas(const MemoryRequest& request);
  bool HasCapacity(const Quota& quota, uint64_t bytes) const;
  std::optional<Reservation> TakeFrom(Quota& quota, uint64_t bytes);
  void SetUsedBytes(Quota& quota, uint64_t bytes);
  uint64_t GetFreeBytes() const { return pool_bytes_ - std::min(pool_bytes_, borrowed_bytes_); }
  // Grants what fits, releases the lock, and runs the callbacks of those waiters and of `removed`.
  void GrantWaiters(Lock lock, std::vector<std::unique_ptr<Waiter>> removed = {});

  const uint64_t total_bytes_;
  const uint64_t pool_bytes_;

  mutable std::mutex mutex_;
  // For each MemoryUse, the general quota and then the reserve for small calls.
  std::array<std::array<Quota, 2>, 7> quotas_;
  uint64_t borrowed_bytes_ = 0;
  FairQueue<std::unique_ptr<Waiter>> waiters_;
  uint64_t rejected_call_count_ = 0;
  absl::Time last_shortage_time_ = absl::InfinitePast();
  absl::Time last_retry_time_ = absl::InfinitePast();
};

}  // namespace parityd
