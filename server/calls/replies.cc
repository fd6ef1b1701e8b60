#include "server/calls/replies.h"

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/crc32c.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd {
namespace {

std::shared_ptr<const void> GetLease(const ShardLayout& layout) {
  return layout.buffers.empty() ? nullptr : layout.buffers[0].lease;
}

std::string SerializeFields(const StripeRequest& request, const OperationResult& result) {
  const auto serialize = [&](auto message) {
    message.set_device(result.devices);
    if (request.job.is_shared() && !request.job.skips_crcs) {
      message.mutable_shared_crc32c()->Assign(result.crcs.begin(), result.crcs.end());
    }
    return message.SerializeAsString();
  };
  if (request.operation == Operation::kVerify) {
    v1::VerifyResponse message;
    message.set_consistent(result.consistent);
    return serialize(message);
  }
  if (request.operation == Operation::kLocate) {
    v1::LocateResponse message;
    message.set_spare_shards(request.input_indexes.size() - request.code().k);
    message.set_certain_up_to(message.spare_shards() - result.corrections.indexes.size());
    return serialize(message);
  }
  // The other responses have the same fields.
  return serialize(v1::EncodeResponse());
}

}  // namespace

void AddStripeReply(const StripeRequest& request, const OperationResult& result, bool with_crcs,
                    wire::Outgoing& reply) {
  const bool is_locate = request.operation == Operation::kLocate;
  const Indexes& indexes = is_locate ? result.corrections.indexes : request.output_indexes;
  const ShardLayout& layout = is_locate ? result.corrections.shards : request.job.outputs;
  const auto crcs =
      std::span(is_locate ? result.corrections.crcs : result.crcs).last(indexes.size());
  std::vector<wire::Outgoing::Shard> shards(layout.is_shared() ? 0 : indexes.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i] = {indexes[i], {layout.shards[i], request.job.shard_bytes}};
    if (with_crcs) shards[i].crc32c = crcs[i];
  }
  reply.AddStripe(shards, SerializeFields(request, result), GetLease(layout));
}

void AddStridedReply(const StripeRequest& request, const OperationResult& result, bool with_crcs,
                     wire::Outgoing& reply) {
  const ShardLayout& outputs = request.job.outputs;
  v1::CodeStridedResponse message;
  message.set_device(result.devices);
  message.mutable_inconsistent_stripes()->Assign(result.inconsistent_stripes.begin(),
                                                 result.inconsistent_stripes.end());
  std::vector<wire::Outgoing::Shard> packed;
  if (!outputs.is_shared() && outputs.size() > 0) {
    const std::span bytes(outputs.shards[0], request.job.stripe_count * outputs.stripe_stride);
    packed.push_back({0, bytes, with_crcs ? std::optional(Crc32c(bytes)) : std::nullopt});
  }
  reply.AddStripe(packed, message.SerializeAsString(), GetLease(outputs));
}

}  // namespace parityd
