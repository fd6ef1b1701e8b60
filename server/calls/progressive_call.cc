// Reads data shards into a ParityAccumulator, then writes its parity, one step at a time.
#include <algorithm>
#include <utility>

#include "common/crc32c.h"
#include "common/non_temporal_copy.h"
#include "common/rpc/protocol.h"
#include "common/shard_crcs.h"
#include "common/status_macros.h"
#include "engine/operations/parity_accumulator.h"
#include "engine/operations/request_job.h"
#include "parityd/v1/parityd.pb.h"
#include "server/calls/decoding.h"
#include "server/calls/handlers.h"

namespace parityd {
namespace {

class ProgressiveCall final : public Call {
 public:
  ProgressiveCall(const CallEnvironment& environment, Executor& executor, RegionRegistry& regions,
                  WorkspacePool& workspaces)
      : Call(Kind::kStream, environment),
        executor_(executor),
        regions_(regions),
        workspaces_(workspaces) {}

 private:
  // One request, until its shards have been added.
  struct Message {
    const std::vector<wire::Incoming::Shard>& shards() const { return incoming.stripes[0].shards; }

    wire::Incoming incoming;
    v1::EncodeProgressiveRequest fields;
    Indexes indexes;
    Job shared;  // Its layouts, if it uses shared memory.
  };

  void Start() override { ReadMessage(); }

  void ReadMessage() {
    message_ = {};  // A paused stream must not keep it.
    Read(&buffer_, [this](bool ok) {
      if (absl::Status status = ok ? Parse() : CheckComplete(); !status.ok()) return Finish(status);
      if (!ok) return WriteParity(0);
      if (accumulator_ && !message_.fields.has_shared_memory()) return AddShards(0);
      // Pinning memory and copying whole shards are too slow for this thread.
      executor_.RunOnHost(context(), [this, self = shared_from_this()] {
        if (absl::Status status = Prepare(); !status.ok()) return Finish(status);
        if (!message_.fields.has_shared_memory()) return AddShards(0);
        if (message_.indexes.empty()) return CopyParity();
        message_.shared.is_on_device() || accumulator_->ShouldAddInPlace(message_.indexes.size())
            ? AddShardsInPlace()
            : AddShards(0);
      });
    });
  }

  absl::Status Parse() {
    ASSIGN_OR_RETURN(message_.incoming, wire::Incoming::Parse(buffer_, wire::Nesting::kBare));
    buffer_.Clear();
    const wire::Incoming::Stripe& stripe = message_.incoming.stripes[0];
    ASSIGN_OR_RETURN(message_.fields, wire::ParseFields<v1::EncodeProgressiveRequest>(stripe));
    ASSIGN_OR_RETURN(message_.indexes, GetShardIndexes(stripe));
    for (const auto& shard : stripe.shards) has_crcs_ |= shard.crc32c.has_value();
    has_crcs_ |= message_.fields.shared_memory().return_crcs();
    return absl::OkStatus();
  }

  absl::Status CreateAccumulator() {
    CodeSpec code = ToCodeSpec(message_.fields.code());
    const uint64_t shard_bytes = message_.fields.shard_bytes();
    ASSIGN_OR_RETURN(const CodeFamily* family, CheckCode(code));
    record_.code = family->name;
    code.name = family->name;
    ASSIGN_OR_RETURN(const uint64_t bytes, ParityAccumulator::GetWorkspaceBytes(code, shard_bytes));
    ASSIGN_OR_RETURN(const auto workspace, workspaces_.Acquire(bytes));
    accumulator_ = std::make_shared<ParityAccumulator>(executor_, std::move(code), shard_bytes,
                                                       context(), workspace);
    // Tells the client that the call has its memory, so that it need not keep shards for a retry.
    server_context.AddInitialMetadata(kAdmittedHeader, "1");
    stream.SendInitialMetadata(MakeOwningTag());
    return absl::OkStatus();
  }

  absl::Status Prepare() {
    if (!accumulator_) RETURN_IF_ERROR(CreateAccumulator());
    if (!message_.fields.has_shared_memory()) return absl::OkStatus();
    const v1::SharedMemory& placement = message_.fields.shared_memory();
    message_.shared.shard_bytes = accumulator_->shard_bytes();
    if (placement.shard_bytes() != accumulator_->shard_bytes() ||
        std::ranges::any_of(message_.shards(), [](auto& shard) { return shard.data.size > 0; })) {
      return InvalidArgument(
          "shards in shared memory must be whole: SharedMemory.shard_bytes is %d; expected %d, "
          "and no Shard.data",
          placement.shard_bytes(), accumulator_->shard_bytes());
    }
    const size_t input_count = message_.indexes.size();
    return BindSharedShards(placement, input_count, input_count == 0 ? accumulator_->code().m : 0,
                            {regions_, is_local()}, message_.shared);
  }

  absl::Status CheckComplete() const {
    return accumulator_ ? accumulator_->CheckComplete()
                        : InvalidArgument("the stream closed with no message");
  }

  absl::Status AddPiece(size_t position) {
    const wire::Incoming::Shard& shard = message_.shards()[position];
    const bool is_shared = message_.fields.has_shared_memory();
    const size_t bytes = is_shared ? accumulator_->shard_bytes() : shard.data.size;
    const auto write_piece = [&](uint8_t* destination) {
      return is_shared
                 ? CopySharedWithCrc(destination, message_.shared.inputs.shards[position], bytes)
                 : message_.incoming.CopyWithCrc(shard.data, destination);
    };
    ASSIGN_OR_RETURN(const uint32_t crc, accumulator_->AddPiece(*shard.index, bytes, write_piece));
    record_.input_bytes += bytes;
    if (is_shared) shared_crcs_.push_back(crc);
    return CheckCrc(*shard.index, crc, shard.crc32c.value_or(crc));
  }

  // Continues with the message's shard at `position` after a job.
  ParityAccumulator::Callback ResumeAt(size_t position) {
    return [this, self = shared_from_this(), position](const absl::Status& status) {
      if (!status.ok()) return Finish(ConvertAbortedToUnavailable(status));
      position < message_.indexes.size() ? RunOnCopyPool([this, position] { AddShards(position); })
                                         : AddShards(position);
    };
  }

  void AddShards(size_t position) {
    for (;; ++position) {
      if (accumulator_->is_group_full()) return accumulator_->FlushGroup(ResumeAt(position));
      if (position == message_.indexes.size()) break;
      if (absl::Status status = AddPiece(position); !status.ok()) return Finish(status);
    }
    if (!message_.fields.has_shared_memory()) return ReadMessage();
    message_ = {};
    WriteReply({}, [this] { ReadMessage(); });
  }

  void AddShardsInPlace() {
    std::vector<std::optional<uint32_t>> crcs;
    for (const auto& shard : message_.shards()) crcs.push_back(shard.crc32c);
    record_.input_bytes += crcs.size() * accumulator_->shard_bytes();
    accumulator_->AddInPlace(
        message_.indexes, message_.shared.inputs, std::move(crcs),
        [this, resume = ResumeAt(message_.indexes.size())](const absl::Status& status) mutable {
          shared_crcs_.assign_range(accumulator_->last_data_crcs());
          resume(status);
        });
  }

  void CopyParity() {
    if (absl::Status status = CheckComplete(); !status.ok()) return Finish(status);
    const size_t bytes = accumulator_->shard_bytes();
    const ShardLayout& outputs = message_.shared.outputs;
    if (outputs.is_on_device()) {
      return accumulator_->CopyParityToDevice(
          outputs, [this, self = shared_from_this()](const absl::Status& status) {
            if (absl::IsAborted(status)) regions_.RetireRegions(message_.shared.outputs);
            status.ok() ? ConfirmParity() : Finish(status);
          });
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      CopyNonTemporal(outputs.shards[i], &accumulator_->parity()[i * bytes], bytes);
    }
    ConfirmParity();
  }

  void ConfirmParity() {
    record_.output_bytes += accumulator_->parity().size();
    shared_crcs_ = accumulator_->parity_crcs();
    WriteReply({}, [this] { Finish(absl::OkStatus()); });
  }

  void WriteParity(size_t offset) {
    // With their headers, these stay under a stock client's limit of 4 MiB.
    constexpr size_t kBytesPerMessage = 2 * kMiB;
    const std::span parity = accumulator_->parity();
    if (offset == parity.size()) return Finish(absl::OkStatus());
    const size_t end = std::min(parity.size(), offset + kBytesPerMessage);
    std::vector<wire::Outgoing::Shard> pieces;
    for (; offset < end; offset += pieces.back().data.size()) {
      const auto piece = GetParityPiece(offset, end - offset);
      if (!piece.ok()) return Finish(piece.status());
      pieces.push_back(*piece);
    }
    record_.output_bytes = end;
    WriteReply(pieces, [this, end] { WriteParity(end); });
  }

  // A device reports the CRCs of whole shards, so those of a shard's pieces must add up to it.
  absl::StatusOr<wire::Outgoing::Shard> GetParityPiece(size_t offset, size_t max_bytes) {
    const size_t shard_bytes = accumulator_->shard_bytes();
    const size_t row = offset / shard_bytes;
    const size_t remaining_bytes = shard_bytes - offset % shard_bytes;
    const auto piece = accumulator_->parity().subspan(offset, std::min(max_bytes, remaining_bytes));
    const uint32_t shard_crc = accumulator_->parity_crcs()[row];
    const uint32_t crc = piece.size() == shard_bytes ? shard_crc : Crc32c(piece);
    const uint32_t index = accumulator_->code().k + row;
    sent_pieces_crc_ ^= GetCrcContribution(crc, remaining_bytes - piece.size());
    if (piece.size() == remaining_bytes && std::exchange(sent_pieces_crc_, 0) != shard_crc) {
      return absl::InternalError(absl::StrFormat("shard %d changed in the daemon's memory", index));
    }
    return wire::Outgoing::Shard{index, piece, has_crcs_ ? std::optional(crc) : std::nullopt};
  }

  void WriteReply(std::span<const wire::Outgoing::Shard> pieces, std::function<void()> next) {
    v1::EncodeProgressiveResponse fields;
    fields.set_device(accumulator_->devices());
    fields.mutable_shared_crc32c()->Assign(shared_crcs_.begin(), shared_crcs_.end());
    shared_crcs_.clear();
    wire::Outgoing reply(wire::Nesting::kBare);
    reply.AddStripe(pieces, fields.SerializeAsString(), accumulator_);
    Write(reply.Finish(), [this, next = std::move(next)](bool ok) {
      ok ? next() : Finish(absl::CancelledError("the client disconnected"));
    });
  }

  Executor& executor_;
  RegionRegistry& regions_;
  WorkspacePool& workspaces_;
  grpc::ByteBuffer buffer_;
  Message message_;
  std::shared_ptr<ParityAccumulator> accumulator_;
  std::vector<uint32_t> shared_crcs_;  // For the next reply.
  bool has_crcs_ = false;
  uint32_t sent_pieces_crc_ = 0;
};

}  // namespace

std::shared_ptr<Call> NewProgressiveCall(const CallEnvironment& environment, Executor& executor,
                                         RegionRegistry& regions, WorkspacePool& workspaces) {
  return std::make_shared<ProgressiveCall>(environment, executor, regions, workspaces);
}

}  // namespace parityd
