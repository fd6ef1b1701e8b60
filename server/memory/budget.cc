#include "server/memory/budget.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/host_resources.h"

namespace parityd {

MemoryBudget::Reservation MemoryBudget::Reservation::Split(uint64_t bytes) {
  Reservation rest;
  rest.budget_ = budget_;
  rest.quota_ = quota_;
  rest.bytes_ = std::exchange(bytes_, bytes) - bytes;
  if (data_ != nullptr) rest.data_ = data_ + bytes;
  return rest;
}

// The allocator wastes about a quarter of heap memory.
uint64_t MemoryBudget::Quota::GetBorrowedBytes(uint64_t used) const {
  const uint64_t excess = used - std::min(used, guaranteed_bytes);
  return is_heap ? excess + excess / 4 : excess;
}

// Guaranteed heap memory lies outside the budget, in its margin of 300 MiB, so that calls are
// served when regions take the whole pool.
MemoryBudget::MemoryBudget(uint64_t total_bytes, uint64_t fixed_bytes, std::span<uint8_t> staging)
    : total_bytes_(total_bytes),
      pool_bytes_(total_bytes - std::min(total_bytes, fixed_bytes + staging.size())) {
  const auto set_quota = [&](MemoryUse use, uint64_t guaranteed_mib, uint64_t borrowed_bytes,
                             uint64_t small_call_mib) {
    quotas_[std::to_underlying(use)] = {
        Quota{guaranteed_mib * kMiB, guaranteed_mib * kMiB + borrowed_bytes},
        Quota{small_call_mib * kMiB, small_call_mib * kMiB}};
  };
  // More concurrent reads would only make each slower, and health checks with them.
  const uint64_t read_bytes =
      std::min(pool_bytes_ / 8, std::clamp(GetUsableCpuCount(), 2, 16) * (28 * kMiB));
  using enum MemoryUse;
  set_quota(kConnection, 32, pool_bytes_ / 2, 0);
  set_quota(kUnread, 16, std::min(pool_bytes_ / 8, 2048 * kMiB), 8);
  set_quota(kUnaryMessage, 32, read_bytes, 16);
  set_quota(kStreamMessage, 32, read_bytes, 0);
  set_quota(kPlanning, 16, pool_bytes_ / 2, 16);
  quotas_[std::to_underlying(kPinned)][0] = {.max_bytes = pool_bytes_, .is_heap = false};
  const size_t general_bytes = staging.size() - std::min(staging.size(), 16 * kMiB);
  const std::array arenas = {staging.first(general_bytes), staging.subspan(general_bytes)};
  for (auto [quota, memory] : std::views::zip(quotas_[std::to_underlying(kStaging)], arenas)) {
    quota = {memory.size(), memory.size(), false, Arena(memory)};
  }
}

std::span<MemoryBudget::Quota> MemoryBudget::GetQuotas(const MemoryRequest& request) {
  return std::span(quotas_[std::to_underlying(request.use)]).first(request.is_small_call ? 2 : 1);
}

void MemoryBudget::SetUsedBytes(Quota& quota, uint64_t bytes) {
  borrowed_bytes_ += quota.GetBorrowedBytes(bytes) - quota.GetBorrowedBytes(quota.used_bytes);
  quota.used_bytes = bytes;
}

bool MemoryBudget::HasCapacity(const Quota& quota, uint64_t bytes) const {
  if (quota.is_heap && quota.used_bytes == 0) return true;
  const uint64_t used = quota.used_bytes + bytes;
  return used <= quota.max_bytes &&
         quota.GetBorrowedBytes(used) <= quota.GetBorrowedBytes(quota.used_bytes) + GetFreeBytes();
}

std::optional<MemoryBudget::Reservation> MemoryBudget::TakeFrom(Quota& quota, uint64_t bytes) {
  if (!HasCapacity(quota, bytes)) return std::nullopt;
  Reservation reservation;
  if (quota.arena) {
    reservation.data_ = quota.arena->Allocate(bytes);
    if (reservation.data_ == nullptr) return std::nullopt;
  }
  SetUsedBytes(quota, quota.used_bytes + bytes);
  reservation.budget_ = this;
  reservation.quota_ = &quota;
  reservation.bytes_ = bytes;
  return reservation;
}

std::optional<MemoryBudget::Reservation> MemoryBudget::TryReserve(const MemoryRequest& request) {
  if (request.bytes == 0) return Reservation();
  const std::lock_guard lock(mutex_);
  for (Quota& quota : GetQuotas(request)) {
    if (quota.waiter_count > 0) continue;
    if (auto reservation = TakeFrom(quota, request.bytes)) return reservation;
  }
  return std::nullopt;
}

void MemoryBudget::ReserveAsync(const MemoryRequest& request, const CallContext& context,
                                absl::Time deadline, Callback callback) {
  auto waiter = std::make_unique<Waiter>(GetQuotas(request), request.bytes, context.cancelled,
                                         deadline, std::move(callback));
  Lock lock(mutex_);
  for (Quota& quota : waiter->quotas) {
    ++quota.waiter_count;
    quota.next_bytes = std::min(quota.next_bytes, request.bytes);
  }
  waiters_.Push(GetFlow(context), std::move(waiter));
  GrantWaiters(std::move(lock));
}

absl::StatusOr<std::shared_ptr<MemoryBudget::Reservation>> MemoryBudget::ReservePinned(
    uint64_t bytes, std::string_view purpose) {
  if (bytes > pool_bytes_) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%s needs %d bytes; the daemon's --memory allows at most %d", purpose, bytes, pool_bytes_));
  }
  if (auto reservation = TryReserve({MemoryUse::kPinned, bytes})) {
    return std::make_shared<Reservation>(*std::move(reservation));
  }
  return absl::UnavailableError(
      absl::StrFormat("%s needs %d bytes; %d bytes of the daemon's --memory are free", purpose,
                      bytes, total_bytes_ - GetStats().reserved_bytes));
}

void MemoryBudget::Resize(Reservation& reservation, uint64_t bytes) {
  Lock lock(mutex_);
  Quota& quota = *reservation.quota_;
  const uint64_t previous_bytes = std::exchange(reservation.bytes_, bytes);
  SetUsedBytes(quota, quota.used_bytes - previous_bytes + bytes);
  if (bytes > previous_bytes) return;
  if (quota.arena) quota.arena->Free(reservation.data_ + bytes, previous_bytes - bytes);
  if (!waiters_.empty()) GrantWaiters(std::move(lock));
}

// This runs at every release, so it scans the queue only while some waiter may fit.
void MemoryBudget::GrantWaiters(Lock lock, std::vector<std::unique_ptr<Waiter>> removed) {
  bool may_grant = false;
  const auto update_may_grant = [&] {
    may_grant = std::ranges::any_of(quotas_ | std::views::join, [](const Quota& quota) {
      return quota.waiter_count > 0 && !quota.is_blocked;
    });
  };
  const auto try_grant = [&](const std::unique_ptr<Waiter>& waiter) {
    for (Quota& quota : waiter->quotas) {
      if (quota.is_blocked) continue;
      waiter->reservation = TakeFrom(quota, waiter->bytes);
      if (waiter->reservation) return true;
      quota.is_blocked = true;
      quota.next_bytes = waiter->bytes;
      update_may_grant();
    }
    return false;
  };
  const auto get_cost = [](const auto& waiter) { return static_cast<double>(waiter->bytes); };
  for (Quota& quota : quotas_ | std::views::join)
    quota.is_blocked = !HasCapacity(quota, quota.next_bytes);
  for (update_may_grant(); may_grant; update_may_grant()) {
    auto waiter = waiters_.PopFirstIf(try_grant, get_cost, may_grant);
    if (!waiter) break;
    for (Quota& quota : (*waiter)->quotas) --quota.waiter_count;
    removed.push_back(*std::move(waiter));
  }
  lock.unlock();
  for (const auto& waiter : removed) waiter->callback(std::move(waiter->reservation));
}

void MemoryBudget::ExpireWaiters(absl::Time now) {
  Lock lock(mutex_);
  auto expired = waiters_.ExtractIf([&](const auto& waiter) {
    return now >= waiter->deadline || (waiter->cancelled && *waiter->cancelled);
  });
  // A wait for the planner is no reason to cancel stalled calls.
  for (const MemoryUse use :
       {MemoryUse::kUnaryMessage, MemoryUse::kStreamMessage, MemoryUse::kStaging}) {
    if (quotas_[std::to_underlying(use)][0].waiter_count > 0) last_shortage_time_ = now;
  }
  for (const auto& waiter : expired) {
    for (Quota& quota : waiter->quotas) --quota.waiter_count;
  }
  for (Quota& quota : quotas_ | std::views::join) quota.next_bytes = 0;
  GrantWaiters(std::move(lock), std::move(expired));
}

// Each rejected caller gets its own retry time, so that retries take little from the work.
absl::Duration MemoryBudget::RecordRejection(absl::Time now) {
  constexpr absl::Duration kRetrySpacing = absl::Milliseconds(4);
  constexpr absl::Duration kMaxRetryDelay = absl::Seconds(1);
  const std::lock_guard lock(mutex_);
  ++rejected_call_count_;
  last_shortage_time_ = now;
  last_retry_time_ =
      std::clamp(last_retry_time_ + kRetrySpacing, now + kMinRetryDelay, now + kMaxRetryDelay);
  return last_retry_time_ - now;
}

absl::Time MemoryBudget::GetLastShortageTime() const {
  const std::lock_guard lock(mutex_);
  return last_shortage_time_;
}

uint64_t MemoryBudget::GetTransportBufferLimit() const {
  constexpr uint64_t kMarginBytes = 160 * kMiB;
  const std::lock_guard lock(mutex_);
  uint64_t unavailable_bytes = 0;
  for (const MemoryUse use : {MemoryUse::kPinned, MemoryUse::kPlanning}) {
    const Quota& quota = quotas_[std::to_underlying(use)][0];
    unavailable_bytes += quota.GetBorrowedBytes(quota.used_bytes);
  }
  return kMarginBytes + pool_bytes_ - std::min(pool_bytes_, unavailable_bytes);
}

MemoryBudget::Stats MemoryBudget::GetStats() const {
  const std::lock_guard lock(mutex_);
  Stats stats{.total_bytes = total_bytes_,
              .reserved_bytes = total_bytes_ - GetFreeBytes(),
              .waiter_count = waiters_.size(),
              .rejected_call_count = rejected_call_count_};
  for (const Quota& quota :
       quotas_ | std::views::drop(std::to_underlying(MemoryUse::kUnread)) | std::views::join) {
    stats.call_bytes += quota.used_bytes;
  }
  return stats;
}

}  // namespace parityd
