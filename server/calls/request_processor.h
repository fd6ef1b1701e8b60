#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "common/rpc/wire.h"
#include "engine/operations/operation.h"
#include "server/calls/daemon_executor.h"
#include "server/calls/shared_shards.h"
#include "server/metrics/call_metrics.h"

namespace parityd {

// How a message holds its stripes.
enum class MessageKind { kSingle, kBatch, kTile, kStrided };

// If the outputs of a hung device were the daemon's own memory, the caller can simply retry.
absl::Status ConvertAbortedToUnavailable(const absl::Status& status);

// Turns one request message into one reply: Parse, Stage, Run, then MakeReply.
class RequestProcessor {
 public:
  RequestProcessor(MessageKind kind, RegionAccess regions) : kind_(kind), regions_(regions) {}

  // Clears `message`, and adds its code and sizes to `record`. An invalid stripe of a batch fails
  // alone. A strided message names its own operation.
  absl::Status Parse(Operation operation, grpc::ByteBuffer& message, CallRecord& record);

  // After Parse: the heap memory that this holds now, and the staging that Stage needs.
  uint64_t GetHeapBytes() const;
  uint64_t GetStagingBytes() const;
  void SetHeapReservation(MemoryBudget::Reservation reservation) { heap_ = std::move(reservation); }

  // Copies the shards into `staging` and frees the message. A CRC mismatch fails its stripe.
  void Stage(MemoryBudget::Reservation staging);

  // Does not block. `callback` runs once, on any thread; this object must live until then.
  void Run(DaemonExecutor& executor, const CallContext& context,
           std::move_only_function<void()> callback);

  // After Run: whether some stripe is UNAVAILABLE.
  bool NeedsRetry() const;
  // `tile_offset` is for MessageKind::kTile.
  absl::StatusOr<grpc::ByteBuffer> MakeReply(uint64_t tile_offset = 0) const;

  // For MessageKind::kTile, after Parse.
  const StripeRequest& tile() const { return stripes_[0].request; }
  uint64_t stream_shard_bytes() const { return stream_shard_bytes_; }

 private:
  struct Stripe {
    StripeRequest request;
    OperationResult result;  // An error before Run skips the stripe.
    bool has_crcs = false;
  };

  absl::Status ParseStripe(Operation operation, const wire::Incoming::Stripe& source,
                           Stripe& stripe);
  absl::Status CopyInputs(const wire::Incoming::Stripe& source, StripeRequest& request) const;
  void FinishStripe();

  const MessageKind kind_;
  const RegionAccess regions_;
  MemoryBudget::Reservation heap_;
  std::optional<wire::Incoming> message_;  // Until Stage.
  uint64_t message_bytes_ = 0;
  uint64_t stream_shard_bytes_ = 0;
  std::vector<Stripe> stripes_;

  size_t input_count_ = 0;
  size_t output_count_ = 0;
  size_t staged_input_bytes_ = 0;
  size_t staged_output_bytes_ = 0;

  std::atomic<size_t> running_count_ = 0;
  std::move_only_function<void()> callback_;
};

}  // namespace parityd
