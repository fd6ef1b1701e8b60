// Client::StartProgressiveEncode.
#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/library/client_resources.h"
#include "client/library/code_proto.h"
#include "client/library/response_errors.h"
#include "client/library/rpc_attempt.h"
#include "client/library/shard_copy.h"
#include "client/library/stripe_tile.h"
#include "common/arithmetic.h"
#include "common/rpc/protocol.h"
#include "common/shard_crcs.h"
#include "common/status_macros.h"
#include "parityd/v1/parityd.grpc.pb.h"

namespace parityd {
namespace internal {
namespace {

// Collects shards into groups, and sends one message for each group. A group is in a pool block, in
// the caller's shared buffers or, failing those, in the message itself.
class StreamingEncoder final : public ProgressiveEncoder {
 public:
  StreamingEncoder(ClientResources& resources, Code code, uint64_t shard_bytes, absl::Time deadline,
                   const CallOptions& options)
      : resources_(resources),
        code_(std::move(code)),
        shard_bytes_(shard_bytes),
        options_(options),
        expected_crcs_(options.input_crcs.begin(), options.input_crcs.end()),
        attempt_(resources.connections, deadline, options),
        stream_(v1::CoderService::Stub(attempt_.connection->channel)
                    .EncodeProgressive(&attempt_.context)) {}

  ~StreamingEncoder() override { Cancel(absl::CancelledError()).IgnoreError(); }

  // Waits until the daemon has reserved memory. On a retryable error, sets `retry_delay`.
  absl::Status WaitForAdmission(Backoff& backoff, std::optional<absl::Duration>& retry_delay) {
    v1::EncodeProgressiveRequest request;
    *request.mutable_code() = ToProto(code_);
    request.set_shard_bytes(shard_bytes_);
    stream_->Write(request);
    stream_->WaitForInitialMetadata();
    if (attempt_.context.GetServerInitialMetadata().contains(kAdmittedHeader)) {
      crcs_.resize(size_t{code_.data_shards} + code_.parity_shards);
      last_write_time_ = absl::Now();
      return absl::OkStatus();
    }
    const grpc::Status status = CloseStream();
    retry_delay = backoff.GetRetryDelay(attempt_, status);
    return *final_status_;
  }

  absl::Status Add(uint32_t index, Bytes bytes) override { return AddShards({{{index, bytes}}}); }

  absl::Status AddShards(std::span<const InputShard> shards) override {
    if (final_status_) return *final_status_;
    Stripe stripe{.inputs = {shards.begin(), shards.end()}, .shard_bytes = shard_bytes_};
    if (absl::Status status = stripe.CheckShards(); !status.ok()) return Cancel(status);
    RETURN_IF_ERROR(stripe.FindRegions(*resources_.buffers));
    // Shards sent in place cost a round trip, because the caller may reuse them on return.
    const size_t min_in_place_bytes = resources_.pool.max_block_bytes() > 0 ? 4 * kMiB : kMiB / 2;
    if (stripe.is_on_device ||
        (stripe.is_shared() && shards.size() * shard_bytes_ >= min_in_place_bytes)) {
      return SendInPlace(shards);
    }
    while (!shards.empty()) {
      if (request_.shards().empty()) RETURN_IF_ERROR(AcquireGroupBlock());
      RETURN_IF_ERROR(group_block_ ? AppendToBlock(shards) : AppendToMessage(shards));
    }
    // The daemon cancels a stream that stalls, so a slow caller's shards are not held back.
    const bool is_due = added_count_ >= code_.data_shards ||
                        absl::Now() - last_write_time_ > absl::Milliseconds(500);
    return is_due ? SendGroup() : absl::OkStatus();
  }

  absl::Status Finish(std::span<const MutableBytes> parity) override {
    if (final_status_) return *final_status_;
    Stripe stripe{.shard_bytes = shard_bytes_,
                  .check_shared = options_.check_shared,
                  .caller_verifies_outputs = options_.caller_verifies_outputs,
                  .crcs = std::vector<uint32_t>(parity.size())};
    SetParityOutputs(code_, parity, stripe);
    RETURN_IF_ERROR(stripe.status);
    RETURN_IF_ERROR(stripe.CheckShards());
    RETURN_IF_ERROR(stripe.FindRegions(*resources_.buffers));
    RETURN_IF_ERROR(SendGroup());
    RETURN_IF_ERROR(WaitForGroups(0));
    const PoolBlock block = resources_.pool.AcquireBlock(stripe.unshared_count * shard_bytes_);
    RETURN_IF_ERROR(stripe.is_shared() || block ? ReadSharedParity(stripe, block)
                                                : ReadParityMessages(stripe));
    std::ranges::copy(stripe.crcs, crcs_.begin() + code_.data_shards);
    if (options_.crcs != nullptr) *options_.crcs = crcs_;
    return absl::OkStatus();
  }

 private:
  // The daemon moves the parity to the device and back for each group, so groups are large.
  static constexpr size_t kTargetGroupBytes = 16 * kMiB;
  // Keeps unread responses within gRPC's flow control window, so that the daemon never blocks.
  static constexpr size_t kMaxGroupShards = 4096;
  static constexpr size_t kMaxMessageBytes = kMiB;

  // A shared-memory message whose response has not been read.
  struct PendingGroup {
    std::vector<uint32_t> indexes;
    PoolBlock block;
  };

  // Sets `group_block_` if the pool has capacity. One group is filled while another is processed.
  absl::Status AcquireGroupBlock() {
    const size_t parity_bytes = code_.parity_shards * shard_bytes_;
    const size_t max_bytes = std::min(std::max(kTargetGroupBytes, parity_bytes * 5 / 2),
                                      resources_.pool.max_block_bytes());
    const size_t shard_count =
        std::min(std::clamp<size_t>(max_bytes / shard_bytes_, 1, kMaxGroupShards),
                 code_.data_shards - std::min<size_t>(added_count_, code_.data_shards));
    for (const size_t max_pending_count : {1, 0}) {
      RETURN_IF_ERROR(WaitForGroups(max_pending_count));
      group_block_ = resources_.pool.AcquireBlock(shard_count * shard_bytes_);
      if (group_block_) break;
    }
    return absl::OkStatus();
  }

  // This and AppendToMessage remove the shards that they append from `shards`.
  absl::Status AppendToBlock(std::span<const InputShard>& shards) {
    const size_t capacity = group_block_->bytes.size() / shard_bytes_;
    const size_t first_slot = request_.shards_size();
    const auto group = shards.first(std::min(shards.size(), capacity - first_slot));
    shards = shards.subspan(group.size());
    std::vector<uint32_t> crcs(group.size());
    ParallelPass pass;
    pass.Add(ParallelPass::Kind::kCopy, group.size(), shard_bytes_, [&](size_t first, size_t end) {
      for (size_t i = first; i < end; ++i) {
        crcs[i] = CopyToPool(group[i].bytes, &group_block_->bytes[(first_slot + i) * shard_bytes_]);
      }
    });
    std::move(pass).RunAndWait(resources_.workers);

    v1::SharedMemory& memory = *request_.mutable_shared_memory();
    if (first_slot == 0) memory.add_regions(group_block_->region->token);
    memory.set_shard_bytes(shard_bytes_);
    for (size_t i = 0; i < group.size(); ++i) {
      RETURN_IF_ERROR(RecordCrc(group[i].index, crcs[i]));
      AppendShard(group[i].index).set_crc32c(crcs[i]);
      memory.add_offsets(group_block_->region_offset() + (first_slot + i) * shard_bytes_);
    }
    added_count_ += group.size();
    return first_slot + group.size() == capacity ? SendGroup() : absl::OkStatus();
  }

  absl::Status AppendToMessage(std::span<const InputShard>& shards) {
    auto [index, remaining] = shards[0];
    shards = shards.subspan(1);
    ++added_count_;
    uint32_t crc = 0;
    while (!remaining.empty()) {
      const Bytes bytes = remaining.first(std::min(kMaxMessageBytes, remaining.size()));
      remaining = remaining.subspan(bytes.size());
      v1::Shard& piece = AppendShard(index);
      piece.set_crc32c(Crc32c(bytes));
      piece.mutable_data()->assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      crc ^= GetCrcContribution(piece.crc32c(), remaining.size());
      message_bytes_ += bytes.size();
      if (message_bytes_ >= kMaxMessageBytes / 2 ||
          std::cmp_equal(request_.shards_size(), kMaxGroupShards)) {
        RETURN_IF_ERROR(SendGroup());
      }
    }
    return RecordCrc(index, crc);
  }

  absl::Status SendInPlace(std::span<const InputShard> shards) {
    RETURN_IF_ERROR(SendGroup());
    while (!shards.empty()) {
      const auto group = shards.first(std::min(shards.size(), kMaxGroupShards));
      shards = shards.subspan(group.size());
      Stripe stripe{.inputs = {group.begin(), group.end()}, .shard_bytes = shard_bytes_};
      if (absl::Status status = stripe.FindRegions(*resources_.buffers); !status.ok()) {
        return Cancel(status);
      }
      *request_.mutable_shared_memory() =
          StripeTile(stripe, {0, shard_bytes_}).DescribeSharedMemory();
      for (const auto& [index, bytes] : group) {
        v1::Shard& shard = AppendShard(index);
        if (index < expected_crcs_.size()) {
          shard.set_crc32c(expected_crcs_[index]);
        } else if (stripe.is_on_device) {
          request_.mutable_shared_memory()->set_return_crcs(true);
        } else if (options_.check_shared || added_count_ == 0) {
          shard.set_crc32c(Crc32c(bytes));  // One CRC makes the daemon add CRCs to the parity.
        }
        ++added_count_;
      }
      RETURN_IF_ERROR(WaitForGroups(1));
      RETURN_IF_ERROR(SendGroup());
    }
    return WaitForGroups(0);
  }

  v1::Shard& AppendShard(uint32_t index) {
    v1::Shard& shard = *request_.add_shards();
    shard.set_index(index);
    return shard;
  }

  absl::Status RecordCrc(uint32_t index, uint32_t crc) {
    if (index >= code_.data_shards) return absl::OkStatus();  // The daemon rejects the shard.
    crcs_[index] = crc;
    const absl::Status status =
        CheckCrc(index, crc, expected_crcs_.empty() ? crc : expected_crcs_[index]);
    return status.ok() ? status : Cancel(status);
  }

  absl::Status SendGroup() {
    if (request_.shards().empty()) return absl::OkStatus();
    if (request_.has_shared_memory()) {
      PendingGroup& group = pending_groups_.emplace_back();
      group.block = std::move(group_block_);
      for (const v1::Shard& shard : request_.shards()) group.indexes.push_back(shard.index());
    }
    if (!stream_->Write(request_)) return GetStreamError();
    request_.Clear();
    message_bytes_ = 0;
    last_write_time_ = absl::Now();
    return absl::OkStatus();
  }

  // After a group's response, the daemon no longer accesses its memory.
  absl::Status WaitForGroups(size_t max_pending_count) {
    for (; pending_groups_.size() > max_pending_count; pending_groups_.pop_front()) {
      v1::EncodeProgressiveResponse response;
      if (!ReadResponse(response)) return GetStreamError();
      const PendingGroup& group = pending_groups_.front();
      if (response.shared_crc32c_size() != std::ssize(group.indexes)) {
        return Cancel(MakeMissingCrcsError());
      }
      for (int i = 0; const uint32_t index : group.indexes) {
        RETURN_IF_ERROR(RecordCrc(index, response.shared_crc32c(i++)));
      }
    }
    return absl::OkStatus();
  }

  bool ReadResponse(v1::EncodeProgressiveResponse& response) {
    if (!stream_->Read(&response)) return false;
    if (options_.device != nullptr) *options_.device = response.device();
    return true;
  }

  absl::Status ReadSharedParity(Stripe& stripe, const PoolBlock& block) {
    StripeTile tile(stripe, {0, shard_bytes_});
    ParallelPass pass;
    tile.PrepareInputs(block ? *block : PoolSlice(), pass);
    *request_.mutable_shared_memory() = tile.DescribeSharedMemory();
    pending_groups_.push_back({.block = block});
    v1::EncodeProgressiveResponse response;
    const bool has_response = stream_->Write(request_) && ReadResponse(response);
    const grpc::Status status = CloseStream();
    if ((!attempt_.HasServerStatus(status) || status.error_code() == grpc::ABORTED) &&
        tile.InvalidateOutputBuffers()) {
      final_status_ = MentionInvalidatedBuffers(*final_status_);
    }
    if (!status.ok()) return *final_status_;
    if (!has_response) return MakeMissingCrcsError();
    RETURN_IF_ERROR(tile.ReadSharedCrcs(response.shared_crc32c()));
    tile.ReadOutputs(pass);
    std::move(pass).RunAndWait(resources_.workers);
    tile.CollectCrcs();
    return tile.CheckOutputs();
  }

  absl::Status ReadParityMessages(Stripe& stripe) {
    // WritesDone sends an empty frame, and a busy daemon's gRPC resets the stream if its window has
    // meanwhile shrunk below the unread bytes. A message waits for the window instead.
    stream_->WriteLast({}, {});
    uint64_t received_bytes = 0;
    for (v1::EncodeProgressiveResponse response; ReadResponse(response);) {
      for (const v1::Shard& piece : response.shards()) {
        const size_t position = received_bytes / shard_bytes_;
        const size_t offset = received_bytes % shard_bytes_;
        if (position >= stripe.outputs.size() || piece.index() != stripe.outputs[position].index ||
            piece.data().size() > shard_bytes_ - offset) {
          return Cancel(MakeBadResponseError(
              absl::StrCat("has an unexpected piece of shard ", piece.index())));
        }
        const MutableBytes output =
            stripe.outputs[position].bytes.subspan(offset, piece.data().size());
        std::memcpy(output.data(), piece.data().data(), output.size());
        const absl::Status status = piece.has_crc32c()
                                        ? CheckCrc(piece.index(), Crc32c(output), piece.crc32c())
                                        : MakeMissingCrcsError();
        if (!status.ok()) return Cancel(status);
        stripe.crcs[position] ^=
            GetCrcContribution(piece.crc32c(), shard_bytes_ - offset - output.size());
        received_bytes += output.size();
      }
    }
    if (!CloseStream().ok()) return *final_status_;
    const uint64_t expected_bytes = stripe.outputs.size() * shard_bytes_;
    if (received_bytes == expected_bytes) return absl::OkStatus();
    return MakeBadResponseError(
        absl::StrFormat("has %d bytes of parity, expected %d", received_bytes, expected_bytes));
  }

  // Waits for the stream to end, and sets `final_status_`.
  grpc::Status CloseStream() {
    for (v1::EncodeProgressiveResponse unread; stream_->Read(&unread);) continue;
    grpc::Status status = stream_->Finish();
    final_status_ = status.ok() ? absl::FailedPreconditionError("the progressive encode has ended")
                                : attempt_.TranslateStatus(status);
    const bool lost_region = absl::IsNotFound(*final_status_) || absl::IsAborted(*final_status_);
    bool lost_pool = false;
    for (const PendingGroup& group : std::exchange(pending_groups_, {})) {
      if (!group.block || (attempt_.HasServerStatus(status) && !lost_region)) continue;
      group.block->region->invalidated = true;
      lost_pool = lost_region;
    }
    group_block_ = nullptr;
    const bool was_admitted = !crcs_.empty();
    if (was_admitted && (lost_pool || absl::IsUnavailable(*final_status_))) {
      final_status_ = absl::UnavailableError(absl::StrCat(
          "the progressive encode is lost and must be restarted: ", final_status_->message()));
    }
    return status;
  }

  // After a read or a write has failed.
  absl::Status GetStreamError() {
    CloseStream();
    return *final_status_;
  }

  absl::Status Cancel(absl::Status cause) {
    if (!final_status_) {
      attempt_.context.TryCancel();
      CloseStream();
      final_status_ = cause;
    }
    return cause;
  }

  ClientResources& resources_;
  const Code code_;
  const uint64_t shard_bytes_;
  const CallOptions options_;  // Its `input_crcs` may be dangling; see `expected_crcs_`.
  const std::vector<uint32_t> expected_crcs_;
  std::vector<uint32_t> crcs_;  // By index. Empty until the daemon admits the stripe.
  size_t added_count_ = 0;

  // The group that is being collected.
  v1::EncodeProgressiveRequest request_;
  PoolBlock group_block_;
  size_t message_bytes_ = 0;

  std::deque<PendingGroup> pending_groups_;
  absl::Time last_write_time_;
  RpcAttempt attempt_;
  std::unique_ptr<
      grpc::ClientReaderWriter<v1::EncodeProgressiveRequest, v1::EncodeProgressiveResponse>>
      stream_;
  std::optional<absl::Status> final_status_;  // Set once the stream has ended.
};

}  // namespace
}  // namespace internal

absl::Status ProgressiveEncoder::AddShards(std::span<const InputShard> shards) {
  for (const auto& [index, bytes] : shards) RETURN_IF_ERROR(Add(index, bytes));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ProgressiveEncoder>> Client::StartProgressiveEncode(
    const Code& code, uint64_t shard_bytes, const CallOptions& options) {
  RETURN_IF_ERROR(internal::CheckCrcOptions(options, code.data_shards));
  RETURN_IF_ERROR(state_->CheckShardBytes(code, shard_bytes));
  const absl::Time deadline = absl::Now() + options.timeout;
  internal::Backoff backoff(deadline, state_->connections.options().connect_timeout);
  for (;;) {
    auto encoder =
        std::make_unique<internal::StreamingEncoder>(*state_, code, shard_bytes, deadline, options);
    std::optional<absl::Duration> retry_delay;
    absl::Status status = encoder->WaitForAdmission(backoff, retry_delay);
    if (status.ok()) return encoder;
    if (!retry_delay) return status;
    internal::SleepUnlessStopped(*retry_delay, options.stop);
  }
}

}  // namespace parityd
