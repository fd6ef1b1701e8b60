#include "tests/bench/checked_calls.h"

#include <cstring>
#include <thread>

#include "absl/time/clock.h"
#include "common/rpc/protocol.h"
#include "common/status_macros.h"
#include "engine/devices/cpu/cpu_device.h"
#include "parityd/v1/parityd.grpc.pb.h"
#include "tests/bench/measure.h"

namespace parityd::testing {
namespace {

// The reference device would take hours on stripes with many shards.
Shards EncodeWithCpuDevice(const CodeSpec& code, size_t shard_bytes) {
  const std::unique_ptr<Device> device = OpenCpuDevice({}).value();
  const ShardPlan shard_plan = MakeShardPlan({.code = code,
                                              .input_indexes = MakeIndexRange(0, code.k),
                                              .output_indexes = MakeIndexRange(code.k, code.m)},
                                             device->costs())
                                   .value();
  Shards stripe = MakeSeededShards(code.k, shard_bytes, 1);
  BoundPlan work(shard_plan, stripe);
  Tile tile = work.MakeFullTile();
  device->Run({&tile, 1}).value();
  std::ranges::move(work.outputs, std::back_inserter(stripe));
  return stripe;
}

bool AreEqual(Bytes a, Bytes b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

void RequireOk(const absl::Status& status) {
  if (!status.ok()) Fail("call failed: " + status.ToString());
}

KnownStripe::KnownStripe(const CodeSpec& spec, size_t bytes_per_shard)
    : code{spec.name, spec.k, spec.m},
      shard_bytes(bytes_per_shard),
      shards(size_t{spec.k} * spec.m * shard_bytes <= 128 * kMiB
                 ? MakeReferenceStripe(spec, shard_bytes, 1)
                 : EncodeWithCpuDevice(spec, shard_bytes)) {}

absl::StatusOr<std::unique_ptr<SharedBuffer>> CopyToShared(Client& client,
                                                           const KnownStripe& stripe,
                                                           size_t spare_bytes) {
  ASSIGN_OR_RETURN(auto buffer,
                   client.AllocateShared(stripe.shards.size() * stripe.shard_bytes + spare_bytes));
  auto next = buffer->bytes().begin();
  for (const Shard& shard : stripe.shards) next = std::copy(shard.begin(), shard.end(), next);
  return buffer;
}

CheckedCaller::CheckedCaller(Client& client, std::shared_ptr<grpc::Channel> channel,
                             const KnownStripe& stripe, MutableBytes outputs, Bytes shared_copy)
    : client_(client),
      channel_(std::move(channel)),
      stripe_(stripe),
      outputs_(outputs),
      shared_copy_(shared_copy),
      data_(MakeIndexRange(0, stripe.code.data_shards)),
      parity_(MakeIndexRange(stripe.code.data_shards, stripe.code.parity_shards)) {}

absl::Status CheckedCaller::Call(Kind kind, size_t width, const CallOptions& options) {
  constexpr std::array kCalls = {&CheckedCaller::Encode,
                                 &CheckedCaller::Reconstruct,
                                 &CheckedCaller::EncodeBatch,
                                 &CheckedCaller::Verify,
                                 &CheckedCaller::Locate,
                                 &CheckedCaller::Update,
                                 &CheckedCaller::EncodeProgressive,
                                 &CheckedCaller::EncodeStream};
  kind_ = kind;
  width_ = width;
  offset_ = random_() % ((stripe_.shard_bytes - width) / kTileMultiple + 1) * kTileMultiple;
  return (this->*kCalls[static_cast<size_t>(kind)])(options);
}

absl::Status CheckedCaller::Encode(const CallOptions& options) {
  std::vector<Bytes> data(data_.size());
  for (const uint32_t index : data_) data[index] = GetInput(index);
  return VerifyOutputs(client_.Encode(stripe_.code, data, PrepareOutputs(parity_), options),
                       parity_);
}

absl::Status CheckedCaller::Reconstruct(const CallOptions& options) {
  const Indexes lost =
      SampleIndexes(random_, stripe_.shards.size(), 1 + random_() % parity_.size());
  std::vector<OutputShard> outputs;
  for (const MutableBytes buffer : PrepareOutputs(lost))
    outputs.push_back({lost[outputs.size()], buffer});
  return VerifyOutputs(
      client_.Reconstruct(stripe_.code, GetInputs(GetComplement(stripe_.shards.size(), lost)),
                          outputs, options),
      lost);
}

absl::Status CheckedCaller::EncodeBatch(const CallOptions& options) {
  const size_t step = (width_ / kTileMultiple / 16 + 1) * kTileMultiple;
  const std::vector<MutableBytes> parity = PrepareOutputs(parity_);
  std::vector<EncodeStripe> stripes;
  for (size_t column = 0; column < width_; column += step) {
    const size_t bytes = std::min(step, width_ - column);
    EncodeStripe& stripe = stripes.emplace_back();
    for (const uint32_t index : data_)
      stripe.data.push_back(GetInput(index).subspan(column, bytes));
    for (const MutableBytes shard : parity) stripe.parity.push_back(shard.subspan(column, bytes));
  }
  absl::Status status;
  for (const absl::Status& stripe_status : client_.EncodeBatch(stripe_.code, stripes, options))
    status.Update(stripe_status);
  return VerifyOutputs(status, parity_);
}

absl::Status CheckedCaller::Verify(const CallOptions& options) {
  const size_t count = stripe_.shards.size();
  const bool is_intact = random_() % 2 == 0;
  ASSIGN_OR_RETURN(const bool consistent,
                   client_.Verify(stripe_.code,
                                  is_intact ? GetInputs(MakeIndexRange(0, count))
                                            : GetCorruptedInputs(random_() % count),
                                  options));
  RequireCorrect(consistent == is_intact);
  return absl::OkStatus();
}

absl::Status CheckedCaller::Locate(const CallOptions& options) {
  const uint32_t index = random_() % stripe_.shards.size();
  ASSIGN_OR_RETURN(const Located found, client_.Locate(stripe_.code, GetCorruptedInputs(index),
                                                       Spares::kUseAll, options));
  RequireCorrect(found.corrupt.size() == 1 && found.corrupt[0].index == index &&
                 AreEqual(found.corrupt[0].bytes, GetExpected(index)));
  return absl::OkStatus();
}

// The parity delta from all-zero data is the parity.
absl::Status CheckedCaller::Update(const CallOptions& options) {
  return VerifyOutputs(
      client_.Update(stripe_.code, {}, GetInputs(data_), PrepareOutputs(parity_), options),
      parity_);
}

absl::Status CheckedCaller::EncodeProgressive(const CallOptions& options) {
  ASSIGN_OR_RETURN(const auto encoder,
                   client_.StartProgressiveEncode(stripe_.code, width_, options));
  for (const uint32_t index : SampleIndexes(random_, data_.size(), data_.size())) {
    RETURN_IF_ERROR(encoder->Add(index, GetInput(index)));
  }
  return VerifyOutputs(encoder->Finish(PrepareOutputs(parity_)), parity_);
}

absl::Status CheckedCaller::EncodeStream(const CallOptions& options) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + options.timeout));
  // Without an ID, all callers on this host would have one client's fair share.
  context.AddMetadata(kClientHeader, client_id_);
  const std::stop_callback on_stop(options.stop, [&] { context.TryCancel(); });
  const auto stream = v1::CoderService::Stub(channel_).EncodeStream(&context);
  std::jthread sender([&] {
    const size_t step = (width_ / kTileMultiple / 4 + 1) * kTileMultiple;
    v1::EncodeStreamRequest request;
    request.set_shard_bytes(width_);
    v1::EncodeRequest& tile = *request.mutable_tile();
    tile.mutable_code()->set_name(stripe_.code.name);
    tile.mutable_code()->set_data_shards(data_.size());
    tile.mutable_code()->set_parity_shards(parity_.size());
    for (size_t column = 0; column < width_; column += step) {
      tile.clear_shards();
      for (const uint32_t index : data_) {
        v1::Shard& shard = *tile.add_shards();
        shard.set_index(index);
        shard.mutable_data()->assign(reinterpret_cast<const char*>(&GetExpected(index)[column]),
                                     std::min(step, width_ - column));
      }
      // Half-closes with the last message, as docs/api.md recommends.
      if (column + step >= width_) return stream->WriteLast(request, {});
      if (!stream->Write(request)) return;
    }
  });
  size_t received = 0;
  for (v1::EncodeStreamResponse reply; stream->Read(&reply);) {
    const auto& shards = reply.tile().shards();
    RequireCorrect(reply.offset() == received && shards.size() == std::ssize(parity_));
    const size_t bytes = std::min(shards[0].data().size(), width_ - received);
    for (size_t i = 0; const v1::Shard& shard : shards) {
      RequireCorrect(
          shard.index() == parity_[i++] &&
          AreEqual({reinterpret_cast<const uint8_t*>(shard.data().data()), shard.data().size()},
                   GetExpected(shard.index()).subspan(received, bytes)));
    }
    received += bytes;
  }
  sender.join();
  RETURN_IF_ERROR(FromGrpcStatus(stream->Finish()));
  RequireCorrect(received == width_);
  return absl::OkStatus();
}

Bytes CheckedCaller::GetInput(uint32_t index) const {
  return shared_copy_.empty() ? GetExpected(index)
                              : shared_copy_.subspan(index * stripe_.shard_bytes + offset_, width_);
}

std::vector<InputShard> CheckedCaller::GetInputs(const Indexes& indexes) const {
  std::vector<InputShard> shards;
  shards.reserve(indexes.size());
  for (const uint32_t index : indexes) shards.push_back({index, GetInput(index)});
  return shards;
}

std::vector<InputShard> CheckedCaller::GetCorruptedInputs(uint32_t index) {
  std::vector<InputShard> shards = GetInputs(MakeIndexRange(0, stripe_.shards.size()));
  std::ranges::copy(GetExpected(index), outputs_.begin());
  outputs_[random_() % width_] ^= 1;
  shards[index].bytes = outputs_.first(width_);
  return shards;
}

std::vector<MutableBytes> CheckedCaller::PrepareOutputs(const Indexes& indexes) {
  std::vector<MutableBytes> buffers;
  buffers.reserve(indexes.size());
  for (const uint32_t index : indexes) {
    const MutableBytes buffer = outputs_.subspan(buffers.size() * width_, width_);
    for (size_t column = 0; column < width_; column += 4 * kKiB)
      buffer[column] = ~GetExpected(index)[column];
    buffers.push_back(buffer);
  }
  return buffers;
}

absl::Status CheckedCaller::VerifyOutputs(const absl::Status& status,
                                          const Indexes& indexes) const {
  for (size_t i = 0; status.ok() && i < indexes.size(); ++i) {
    RequireCorrect(AreEqual(outputs_.subspan(i * width_, width_), GetExpected(indexes[i])));
  }
  return status;
}

void CheckedCaller::RequireCorrect(bool is_correct) const {
  if (is_correct) return;
  Fail(absl::StrFormat("wrong reply: kind=%d code=%s %d+%d width=%d transport=%s",
                       static_cast<int>(kind_), stripe_.code.name, data_.size(), parity_.size(),
                       width_, shared_copy_.empty() ? "grpc" : "shm"));
}

}  // namespace parityd::testing
