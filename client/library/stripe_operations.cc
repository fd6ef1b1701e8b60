#include "client/library/stripe_operations.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "client/library/code_proto.h"
#include "client/library/response_errors.h"
#include "client/library/shard_copy.h"
#include "common/status_macros.h"

namespace parityd::internal {
namespace {

template <typename Request>
std::string SerializeFields(const Code& code, Request request) {
  *request.mutable_code() = ToProto(code);
  return request.SerializeAsString();
}

Stripe MakeStripe(const Code& code, std::span<const Bytes> data,
                  std::span<const MutableBytes> parity) {
  Stripe stripe{SerializeFields(code, v1::EncodeRequest())};
  stripe.inputs.reserve(data.size());
  for (uint32_t index = 0; const Bytes bytes : data) stripe.inputs.push_back({index++, bytes});
  SetParityOutputs(code, parity, stripe);
  return stripe;
}

Stripe MakeStripe(const Code& code, std::span<const InputShard> given,
                  std::span<const OutputShard> wanted) {
  v1::ReconstructRequest request;
  for (const OutputShard& shard : wanted) request.add_wanted(shard.index);
  return {SerializeFields(code, std::move(request)),
          {given.begin(), given.end()},
          {wanted.begin(), wanted.end()}};
}

absl::Status PrepareStripe(const ClientResources& resources, const Code& code, Stripe& stripe) {
  if (stripe.inputs.empty()) return InvalidArgument("got 0 input shards, expected at least 1");
  for (const InputShard& input : stripe.inputs) {
    stripe.shard_bytes = std::max(stripe.shard_bytes, input.bytes.size());
  }
  RETURN_IF_ERROR(stripe.CheckShards());
  RETURN_IF_ERROR(resources.CheckShardBytes(code, stripe.shard_bytes));
  return stripe.FindRegions(*resources.buffers);
}

absl::Status ApplyCrcOptions(const CallOptions& options, std::span<Stripe> stripes) {
  size_t input_count = 0;
  for (Stripe& stripe : stripes) {
    stripe.check_shared = options.check_shared;
    stripe.caller_verifies_outputs = options.caller_verifies_outputs;
    // Even an invalid stripe has its entries in CallOptions::crcs.
    if (options.crcs != nullptr || !options.input_crcs.empty()) {
      stripe.crcs.resize(stripe.shard_count());
    }
    const size_t first = std::exchange(input_count, input_count + stripe.inputs.size());
    if (input_count > options.input_crcs.size()) continue;
    stripe.expected_crcs.assign_range(options.input_crcs.subspan(first, stripe.inputs.size()));
  }
  return CheckCrcOptions(options, input_count);
}

void RunStripes(OperationRunner runner, const char* method, const Code& code,
                std::vector<Stripe> stripe_list, const CallOptions& options, BatchCallback done) {
  const auto stripes = std::make_shared<std::vector<Stripe>>(std::move(stripe_list));
  AddressRangeSet batch_ranges;
  for (Stripe& stripe : *stripes) {
    if (stripe.status.ok()) stripe.status = PrepareStripe(runner.resources, code, stripe);
    if (stripe.status.ok() && stripes->size() > 1) batch_ranges.Add(stripe.address_ranges);
  }
  absl::Status batch_status = batch_ranges.CheckNoOutputOverlap();
  batch_status.Update(ApplyCrcOptions(options, *stripes));
  for (Stripe& stripe : *stripes) stripe.status.Update(batch_status);

  auto report_results = [stripes, crcs = options.crcs, done = std::move(done)] {
    if (crcs != nullptr) crcs->clear();
    std::vector<absl::Status> statuses;
    statuses.reserve(stripes->size());
    for (const Stripe& stripe : *stripes) {
      statuses.push_back(stripe.status.ok() ? stripe.CheckExpectedCrcs() : stripe.status);
      if (crcs != nullptr) crcs->append_range(stripe.crcs);
    }
    done(std::move(statuses));
  };
  runner.Run({method, PartitionStripes(*stripes, runner.resources.GetPartitionLimits()), options,
              std::move(report_results)});
}

void RunStripe(OperationRunner runner, const char* method, const Code& code, Stripe stripe,
               const CallOptions& options, Client::Callback<absl::Status> done) {
  std::vector<Stripe> stripes;
  stripes.push_back(std::move(stripe));
  RunStripes(
      runner, method, code, std::move(stripes), options,
      [done = std::move(done)](const std::vector<absl::Status>& statuses) { done(statuses[0]); });
}

std::vector<uint32_t> GetSortedIndexes(std::span<const InputShard> shards) {
  std::vector<uint32_t> indexes(shards.size());
  std::ranges::transform(shards, indexes.begin(), &InputShard::index);
  std::ranges::sort(indexes);
  return indexes;
}

// Merges the Locate responses of all tiles. A corrected shard is the input with some tiles
// replaced.
class CorrectionCollector {
 public:
  CorrectionCollector(uint32_t spare_count, size_t max_corrupt_count)
      : spare_count_(spare_count), max_corrupt_count_(max_corrupt_count) {}

  absl::Status AddResponse(const Stripe& stripe, ColumnRange columns,
                           const wire::Incoming& response) {
    for (const wire::Incoming::Shard& shard : response.stripes[0].shards) {
      const auto input = std::ranges::find_if(stripe.inputs, [&](const InputShard& candidate) {
        return candidate.index == shard.index;
      });
      if (input == stripe.inputs.end() || shard.data.size != columns.bytes) {
        return MakeBadResponseError("has a correction that matches no input shard");
      }
      std::vector<uint8_t>& corrected = corrections_[input->index];
      if (corrected.empty()) {
        ASSIGN_OR_RETURN(corrected, stripe.ReadShard(input - stripe.inputs.begin()));
      }
      RETURN_IF_ERROR(CopyFromResponse(response, shard, &corrected[columns.offset]));
    }
    if (corrections_.size() <= max_corrupt_count_) return absl::OkStatus();
    return absl::DataLossError(absl::StrFormat(
        "corrupt shard count exceeds %d, the maximum that can be located with spare_shards=%d",
        max_corrupt_count_, spare_count_));
  }

  Located TakeResult() {
    Located located{.spare_shards = spare_count_,
                    .certain_up_to = static_cast<uint32_t>(spare_count_ - corrections_.size())};
    for (auto& [index, bytes] : corrections_) located.corrupt.push_back({index, std::move(bytes)});
    return located;
  }

 private:
  const uint32_t spare_count_;
  const size_t max_corrupt_count_;
  std::map<uint32_t, std::vector<uint8_t>> corrections_;
};

}  // namespace

void RunEncode(OperationRunner runner, const Code& code, std::span<const Bytes> data,
               std::span<const MutableBytes> parity, const CallOptions& options,
               Client::Callback<absl::Status> done) {
  RunStripe(runner, "Encode", code, MakeStripe(code, data, parity), options, std::move(done));
}

void RunReconstruct(OperationRunner runner, const Code& code, std::span<const InputShard> given,
                    std::span<const OutputShard> wanted, const CallOptions& options,
                    Client::Callback<absl::Status> done) {
  RunStripe(runner, "Reconstruct", code, MakeStripe(code, given, wanted), options, std::move(done));
}

void RunStripeList(OperationRunner runner, const Code& code, std::span<const EncodeStripe> stripes,
                   const CallOptions& options, BatchCallback done) {
  std::vector<Stripe> list;
  list.reserve(stripes.size());
  for (const auto& [data, parity] : stripes) list.push_back(MakeStripe(code, data, parity));
  RunStripes(runner, "Encode", code, std::move(list), options, std::move(done));
}

void RunStripeList(OperationRunner runner, const Code& code,
                   std::span<const ReconstructStripe> stripes, const CallOptions& options,
                   BatchCallback done) {
  std::vector<Stripe> list;
  list.reserve(stripes.size());
  for (const auto& [given, wanted] : stripes) list.push_back(MakeStripe(code, given, wanted));
  RunStripes(runner, "Reconstruct", code, std::move(list), options, std::move(done));
}

void RunUpdate(OperationRunner runner, const Code& code, std::span<const InputShard> before,
               std::span<const InputShard> after, std::span<const MutableBytes> parity_changes,
               const CallOptions& options, Client::Callback<absl::Status> done) {
  v1::UpdateRequest request;
  request.set_old_and_new(!before.empty());
  Stripe stripe{SerializeFields(code, request), {before.begin(), before.end()}};
  stripe.inputs.append_range(after);
  SetParityOutputs(code, parity_changes, stripe);
  if (!before.empty() && GetSortedIndexes(before) != GetSortedIndexes(after)) {
    stripe.status = InvalidArgument("before and after have different shard indexes");
  }
  RunStripe(runner, "Update", code, std::move(stripe), options, std::move(done));
}

void RunVerify(OperationRunner runner, const Code& code, std::span<const InputShard> given,
               const CallOptions& options, Client::Callback<absl::StatusOr<bool>> done) {
  const auto consistent = std::make_shared<bool>(true);
  Stripe stripe{SerializeFields(code, v1::VerifyRequest()), {given.begin(), given.end()}};
  stripe.on_response = [consistent](const Stripe&, ColumnRange, const wire::Incoming& response) {
    v1::VerifyResponse fields;
    if (!fields.ParseFromString(response.stripes[0].fields)) return MakeMalformedResponseError();
    *consistent &= fields.consistent();
    return absl::OkStatus();
  };
  RunStripe(runner, "Verify", code, std::move(stripe), options,
            [consistent, done = std::move(done)](const absl::Status& status) {
              status.ok() ? done(*consistent) : done(status);
            });
}

void RunLocate(OperationRunner runner, const Code& code, std::span<const InputShard> given,
               Spares spares, const CallOptions& options,
               Client::Callback<absl::StatusOr<Located>> done) {
  v1::LocateRequest request;
  request.set_use_every_spare(spares == Spares::kUseAll);
  const size_t spare_count = given.size() - std::min<size_t>(given.size(), code.data_shards);
  Stripe stripe{SerializeFields(code, request), {given.begin(), given.end()}};
  stripe.max_correction_count =
      (spares == Spares::kUseAll || spare_count == 0 ? spare_count : spare_count - 1) / 2;
  const auto collector =
      std::make_shared<CorrectionCollector>(spare_count, stripe.max_correction_count);
  stripe.on_response = std::bind_front(&CorrectionCollector::AddResponse, collector);
  RunStripe(runner, "Locate", code, std::move(stripe), options,
            [collector, done = std::move(done)](const absl::Status& status) {
              status.ok() ? done(collector->TakeResult()) : done(status);
            });
}

}  // namespace parityd::internal
