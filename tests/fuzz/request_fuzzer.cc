// The request decoders. The first byte chooses the operation and the nesting, the second how gRPC
// has sliced the message, and the rest is the message.
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>

#include "common/crc32c.h"
#include "common/rpc/grpc_workarounds.h"
#include "common/rpc/region_socket.h"
#include "server/calls/decoding.h"
#include "server/calls/shared_shards.h"
#include "tests/fuzz/fuzzing.h"

namespace parityd::fuzzing {
namespace {

constexpr int kOperationCount = 5;
constexpr size_t kRegionBytes = 4096;
constexpr char kPlaceholderToken[] = "R";

// One real region, whose random token no input could hold.
struct SharedMemory {
  SharedMemory() {
    const std::string path =
        std::filesystem::temp_directory_path() / ("parityd-fuzz-" + std::to_string(getpid()));
    std::vector<FileDescriptor> listeners;
    listeners.push_back(ListenOnUnixSocket(path, SOCK_SEQPACKET, 0600).value());
    regions.emplace(std::move(listeners), std::vector<Device*>(), budget, workspaces);
    socket = ConnectToUnixSocket(path, SOCK_SEQPACKET).value();
    token = RequestRegion(socket, kRegionBytes).value().token;
    std::filesystem::remove(path);
  }

  MemoryBudget budget{size_t{1} << 30, 0, {}};
  WorkspacePool workspaces{budget, {}};
  std::optional<RegionRegistry> regions;
  FileDescriptor socket;
  std::string token;
};

// Each slice is an allocation of its own, so that a read past one is caught.
grpc::ByteBuffer Slice(std::string_view message, uint8_t width) {
  std::vector<grpc::Slice> slices(1);
  for (const size_t step = width == 0 ? message.size() : width; !message.empty();) {
    const size_t size = slices.emplace_back(message.data(), std::min(step, message.size())).size();
    message.remove_prefix(size);
  }
  return {slices.data(), slices.size()};
}

// Copies a parsed stripe into the generated class. False if that rejects its other fields.
bool RebuildRequest(const wire::Incoming& message, const wire::Incoming::Stripe& stripe,
                    v1::ReconstructRequest& rebuilt) {
  if (!rebuilt.ParseFromString(stripe.fields)) return false;
  for (const auto& [index, data, crc32c] : stripe.shards) {
    std::vector<uint8_t> bytes(data.size);
    const uint32_t crc = message.CopyWithCrc(data, bytes.data());
    Require(crc == Crc32c(bytes));
    v1::Shard& shard = *rebuilt.add_shards();
    shard.mutable_data()->assign(bytes.begin(), bytes.end());
    if (index) shard.set_index(*index);
    if (crc32c) shard.set_crc32c(*crc32c);
  }
  return true;
}

// A bare stripe becomes a batch of one.
std::optional<v1::ReconstructBatchRequest> ReadWithWireCodec(grpc::ByteBuffer buffer,
                                                             wire::Nesting nesting) {
  const auto message = wire::Incoming::Parse(buffer, nesting);
  v1::ReconstructBatchRequest batch;
  if (!message.ok() || !batch.ParseFromString(message->wrapper_fields)) return std::nullopt;
  for (const auto& stripe : message->stripes) {
    if (!RebuildRequest(*message, stripe, *batch.add_stripes())) return std::nullopt;
  }
  batch.DiscardUnknownFields();
  return batch;
}

grpc::ByteBuffer WriteWithWireCodec(const v1::ReconstructBatchRequest& batch,
                                    wire::Nesting nesting) {
  wire::Outgoing message(nesting);
  for (const v1::ReconstructRequest& stripe : batch.stripes()) {
    std::vector<wire::Outgoing::Shard> shards;
    for (const v1::Shard& shard : stripe.shards()) {
      const auto* data = reinterpret_cast<const uint8_t*>(shard.data().data());
      shards.push_back({shard.index(), {data, shard.data().size()}});
      if (shard.has_crc32c()) shards.back().crc32c = shard.crc32c();
    }
    v1::ReconstructRequest fields = stripe;
    fields.clear_shards();
    message.AddStripe(shards, fields.SerializeAsString(), nullptr);
  }
  return message.Finish();
}

// The codec accepts exactly what the generated classes accept, and reads the same values.
void CompareWithProtobuf(const std::string& bytes, uint8_t width, wire::Nesting nesting) {
  const auto agrees = [&](const auto& actual, const auto& expected) {
    return actual && actual->SerializeAsString() == expected.SerializeAsString();
  };
  v1::ReconstructBatchRequest expected;
  google::protobuf::Message* root = &expected;
  if (nesting == wire::Nesting::kBare) root = expected.add_stripes();
  const auto actual = ReadWithWireCodec(Slice(bytes, width), nesting);
  if (!root->ParseFromString(bytes)) return Require(!actual);
  expected.DiscardUnknownFields();
  if (expected.stripes_size() > static_cast<int>(wire::kMaxStripes)) return;
  Require(agrees(actual, expected));
  Require(agrees(ReadWithWireCodec(Slice(root->SerializeAsString(), width), nesting), expected));

  for (auto& stripe : *expected.mutable_stripes()) {
    for (v1::Shard& shard : *stripe.mutable_shards()) shard.set_index(shard.index());
  }
  Require(agrees(ReadWithWireCodec(WriteWithWireCodec(expected, nesting), nesting), expected));
}

bool IsAscendingAndBelow(const Indexes& indexes, uint32_t limit) {
  return std::ranges::adjacent_find(indexes, std::greater_equal()) == indexes.end() &&
         (indexes.empty() || indexes.back() < limit);
}

// The properties that the rest of the daemon relies on.
void CheckInvariants(const StripeRequest& request) {
  const auto& [kind, code, inputs, outputs] = request.plan_request;
  Require(request.job.shard_bytes > 0 && !inputs.empty());
  Require(IsAscendingAndBelow(inputs, code.shard_count()) &&
          IsAscendingAndBelow(outputs, code.shard_count()));
  Require(request.input_indexes.size() == inputs.size() * (request.old_and_new ? 2 : 1));
  for (const uint32_t index : request.input_indexes) {
    Require(std::ranges::binary_search(inputs, index));
  }
  for (const uint32_t index : request.output_indexes) {
    Require(std::ranges::binary_search(inputs, index) !=
            std::ranges::binary_search(outputs, index));
  }
}

// Every shard that is accepted lies inside the region.
void CheckPlacement(DecodedRequest decoded) {
  static SharedMemory& memory = *new SharedMemory;
  const size_t input_count = decoded.request.input_indexes.size();
  const size_t output_count = decoded.request.output_indexes.size();
  const RegionAccess regions{*memory.regions, /*is_local=*/true};
  Job& job = decoded.request.job;
  if (auto* list = std::get_if<v1::SharedMemory>(&decoded.placement)) {
    std::ranges::replace(*list->mutable_regions(), kPlaceholderToken, memory.token);
    if (!BindSharedShards(*list, input_count, output_count, regions, job).ok()) return;
  } else if (auto* strided = std::get_if<StridedPlacement>(&decoded.placement)) {
    strided->inputs.set_region(memory.token);
    strided->outputs.set_region(memory.token);
    if (!BindSharedShards(*strided, input_count, output_count, regions, job).ok()) return;
  } else {
    return;
  }
  Require(job.inputs.size() == input_count && job.outputs.size() == output_count);
  const uint8_t* region = regions.Find(memory.token).value()->memory.bytes.data();
  for (const ShardLayout* layout : {&job.inputs, &job.outputs}) {
    for (size_t i = 0; i < layout->size(); ++i) {
      Require(layout->shards[i] >= region && job.shard_bytes <= kRegionBytes &&
              layout->stripe_stride <= kRegionBytes &&
              layout->GetShard(i, job.stripe_count - 1) + job.shard_bytes <= region + kRegionBytes);
    }
  }
}

std::string MakeStridedSeed() {
  v1::CodeStridedRequest request;
  request.mutable_code()->set_name("par2");
  request.mutable_code()->set_data_shards(2);
  request.mutable_code()->set_parity_shards(2);
  request.set_operation(v1::CodeStridedRequest::OPERATION_ENCODE);
  request.set_stripe_count(3);
  request.set_shard_bytes(4);
  for (v1::StridedLayout* layout : {request.mutable_inputs(), request.mutable_outputs()}) {
    layout->set_shard_stride(4);
    layout->set_stripe_stride(16);
  }
  for (const uint64_t position : {2, 3}) request.mutable_outputs()->add_positions(position);
  return std::string{0, 0} + request.SerializeAsString();
}

v1::ReconstructRequest MakeSeedStripe(const CodeFamily& family, Operation operation, bool shared) {
  using enum CodeFamily::Parameter;
  v1::ReconstructRequest stripe;
  stripe.mutable_code()->set_name(family.name);
  stripe.mutable_code()->set_data_shards(2);
  stripe.mutable_code()->set_parity_shards(2);
  for (const uint32_t value : {1, 2, 3, 4}) {
    if (family.parameter == kMatrix) stripe.mutable_code()->add_matrix(value);
    if (family.parameter == kExponents && value > 2) stripe.mutable_code()->add_exponents(value);
  }
  const bool has_spare = operation == Operation::kVerify || operation == Operation::kLocate;
  for (const uint32_t index : has_spare ? Indexes{3, 0, 1} : Indexes{1, 0}) {
    v1::Shard& shard = *stripe.add_shards();
    shard.set_index(index);
    shard.set_crc32c(index);
    if (!shared) shard.mutable_data()->assign(64, 'x');
  }
  if (operation == Operation::kReconstruct) {
    for (const uint32_t index : {3, 0}) stripe.add_wanted(index);
  }
  if (!shared) return stripe;
  v1::SharedMemory& placement = *stripe.mutable_shared_memory();
  placement.add_regions(kPlaceholderToken);
  placement.set_shard_bytes(64);
  for (uint64_t i = 0; i < (has_spare ? 3 : 4); ++i)
    placement.add_offsets(kRegionBytes - 64 - 64 * i);
  return stripe;
}

}  // namespace

std::vector<std::string> MakeSeeds() {
  std::vector<std::string> seeds = {MakeStridedSeed()};
  for (const CodeFamily* family : GetAllCodes()) {
    for (char operation = 0; operation < kOperationCount; ++operation) {
      v1::ReconstructBatchRequest batch;
      for (const bool shared : {false, true}) {
        *batch.add_stripes() = MakeSeedStripe(*family, static_cast<Operation>(operation), shared);
        seeds.push_back(std::string{operation, 7} + batch.stripes().rbegin()->SerializeAsString());
      }
      seeds.push_back(std::string{static_cast<char>(kOperationCount + operation), 0} +
                      batch.SerializeAsString());
    }
  }
  return seeds;
}

void RunInput(std::string_view input) {
  if (input.size() < 2) return;
  PrepareGrpc();
  const auto choice = static_cast<uint8_t>(input[0]);
  const auto width = static_cast<uint8_t>(input[1]);
  const auto operation = static_cast<Operation>(choice % kOperationCount);
  const auto nesting = choice < kOperationCount ? wire::Nesting::kBare : wire::Nesting::kWrapped;
  const std::string bytes(input.substr(2));
  CompareWithProtobuf(bytes, width, nesting);

  grpc::ByteBuffer buffer = Slice(bytes, width);
  if (const auto packed = wire::Incoming::Parse(buffer, wire::Nesting::kPacked); packed.ok()) {
    if (const auto decoded = DecodeStridedBatch(packed->stripes[0]); decoded.ok()) {
      CheckInvariants(decoded->request);
      CheckPlacement(*decoded);
    }
  }
  const auto message = wire::Incoming::Parse(buffer, nesting);
  if (!message.ok()) return;
  // Far below the daemon's limit, whose lists take too long to make.
  size_t max_output_count = 4096;
  for (const wire::Incoming::Stripe& stripe : message->stripes) {
    const auto decoded = DecodeStripe(operation, stripe, max_output_count);
    if (!decoded.ok()) continue;
    Require(decoded->request.output_indexes.size() <= max_output_count);
    max_output_count -= decoded->request.output_indexes.size();
    const size_t data_bytes =
        decoded->placement.index() == 0 ? decoded->request.job.shard_bytes : 0;
    for (size_t i = 0; const wire::Incoming::Shard& shard : stripe.shards) {
      Require(shard.index == decoded->request.input_indexes[i++] && shard.data.size == data_bytes);
    }
    CheckInvariants(decoded->request);
    CheckPlacement(*decoded);
  }
}

}  // namespace parityd::fuzzing
