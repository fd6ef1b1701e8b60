// A stripe as a stream of tiles. A few run concurrently, and the replies keep their order.
#include <deque>
#include <mutex>
#include <utility>

#include "common/rpc/protocol.h"
#include "common/status_macros.h"
#include "server/calls/handlers.h"

namespace parityd {
namespace {

static_assert(kTileMultiple == kBlockBytes);

class TileStreamCall final : public Call {
 public:
  TileStreamCall(const CallEnvironment& environment, DaemonExecutor& executor,
                 RegionRegistry& regions, Operation operation)
      : Call(Kind::kStream, environment),
        executor_(executor),
        regions_(regions),
        operation_(operation) {}

 private:
  static constexpr size_t kMaxTilesInFlight = 4;
  static constexpr size_t kMaxBytesInFlight = 16 * kMiB;

  struct InFlightTile {
    std::shared_ptr<RequestProcessor> processor;
    uint64_t offset = 0;
    bool is_done = false;
  };

  void Start() override {
    UpdateState([] {});
  }

  // Applies `change` under the lock, then starts the reads and writes that have become possible.
  template <typename Change>
  void UpdateState(Change change) {
    const std::lock_guard lock(state_mutex_);
    change();
    while (!is_writing_ && !tiles_.empty() && tiles_.front().is_done) {
      if (status_.ok()) WriteTile(tiles_.front());
      tiles_.pop_front();
    }
    const bool is_open = status_.ok() && !is_input_closed_;
    if (is_open && !is_reading_ && CanReadTile()) {
      is_reading_ = true;
      Read(&message_, [this](bool ok) {
        const absl::Status status = ok ? ParseTile() : CheckComplete();
        if (!ok || !status.ok()) CloseInput(status);
      });
    }
    if (!is_open && !is_writing_ && tiles_.empty()) Finish(status_);
  }

  bool CanReadTile() const {
    size_t bytes = 0;
    for (const InFlightTile& tile : tiles_) bytes += tile.processor->GetStagingBytes();
    return tiles_.size() < kMaxTilesInFlight && bytes < kMaxBytesInFlight &&
           (!is_writing_ || write_bytes_ < kMaxBytesInFlight);
  }

  void WriteTile(const InFlightTile& tile) {
    const absl::StatusOr<grpc::ByteBuffer> reply = tile.processor->MakeReply(tile.offset);
    status_ = reply.status();
    if (!reply.ok()) return;
    is_writing_ = true;
    write_bytes_ = reply->Length();
    Write(*reply, [this, processor = tile.processor](bool ok) {
      UpdateState([&] {
        is_writing_ = false;
        if (!ok) status_.Update(absl::CancelledError("the client disconnected"));
      });
    });
  }

  void CloseInput(const absl::Status& status) {
    UpdateState([&] {
      is_input_closed_ = true;
      status_.Update(status);
    });
  }

  absl::Status ParseTile() {
    const auto processor =
        std::make_shared<RequestProcessor>(MessageKind::kTile, RegionAccess{regions_, is_local()});
    RETURN_IF_ERROR(processor->Parse(operation_, message_, record_));
    RETURN_IF_ERROR(CheckNextTile(processor->tile(), processor->stream_shard_bytes()));
    processor->SetHeapReservation(TakeMessageReservation(processor->GetHeapBytes()));
    ReserveStaging(processor->GetStagingBytes(),
                   [this, processor](absl::StatusOr<Reservation> staging) {
                     if (!staging.ok()) return CloseInput(staging.status());
                     processor->Stage(*std::move(staging));
                     RunTile(processor);
                   });
    return absl::OkStatus();
  }

  absl::Status CheckNextTile(const StripeRequest& tile, uint64_t shard_bytes) {
    const size_t tile_bytes = tile.job.shard_bytes;
    if (next_offset_ == 0) {
      if (shard_bytes == 0) {
        return InvalidArgument("shard_bytes is 0; a stream's first message must set it");
      }
      shard_bytes_ = shard_bytes;
      code_ = tile.code();
    }
    if (shard_bytes != 0 && shard_bytes != shard_bytes_) {
      return InvalidArgument("the tile at offset %d changes shard_bytes to %d; expected 0 or %d",
                             next_offset_, shard_bytes, shard_bytes_);
    }
    if (tile.code() != code_) {
      return InvalidArgument("the tile at offset %d changes the code; expected the first tile's",
                             next_offset_);
    }
    if (tile_bytes > shard_bytes_ - next_offset_) {
      return InvalidArgument("the tile of %d bytes at offset %d runs past shard_bytes=%d",
                             tile_bytes, next_offset_, shard_bytes_);
    }
    if (tile_bytes % kBlockBytes != 0 && next_offset_ + tile_bytes != shard_bytes_) {
      return InvalidArgument(
          "the tile at offset %d has %d bytes; all but the last need a multiple of %d",
          next_offset_, tile_bytes, kBlockBytes);
    }
    return absl::OkStatus();
  }

  absl::Status CheckComplete() const {
    if (next_offset_ > 0 && next_offset_ == shard_bytes_) return absl::OkStatus();
    return InvalidArgument("the stream closed early, after %d of %d bytes of each shard",
                           next_offset_, shard_bytes_);
  }

  void RunTile(const std::shared_ptr<RequestProcessor>& processor) {
    InFlightTile* tile = nullptr;
    UpdateState([&] {
      if (!status_.ok()) return;
      tile = &tiles_.emplace_back(processor, next_offset_);
      next_offset_ += processor->tile().job.shard_bytes;
      is_reading_ = false;
    });
    if (tile == nullptr) return;
    processor->Run(executor_, context(), [this, self = shared_from_this(), processor, tile] {
      UpdateState([&] { tile->is_done = true; });
    });
  }

  DaemonExecutor& executor_;
  RegionRegistry& regions_;
  const Operation operation_;

  // Only the one read in progress uses these.
  grpc::ByteBuffer message_;
  CodeSpec code_;
  uint64_t shard_bytes_ = 0;
  uint64_t next_offset_ = 0;

  std::mutex state_mutex_;
  std::deque<InFlightTile> tiles_;
  absl::Status status_;
  bool is_reading_ = false;
  bool is_writing_ = false;
  size_t write_bytes_ = 0;
  bool is_input_closed_ = false;
};

}  // namespace

std::shared_ptr<Call> NewTileStreamCall(const CallEnvironment& environment,
                                        DaemonExecutor& executor, RegionRegistry& regions,
                                        Operation operation) {
  return std::make_shared<TileStreamCall>(environment, executor, regions, operation);
}

}  // namespace parityd
