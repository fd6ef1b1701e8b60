// Operations on device buffers, and the requests that are rejected.
#include <fcntl.h>
#include <grpcpp/create_channel.h>
#include <sys/socket.h>

#include <array>
#include <deque>

#include "client/library/gpu_allocation.h"
#include "common/crc32c.h"
#include "common/rpc/address.h"
#include "common/rpc/protocol.h"
#include "common/rpc/region_socket.h"
#include "parityd/parityd.h"
#include "parityd/v1/parityd.grpc.pb.h"
#include "server/diagnostics/findings.h"
#include "tests/faults/device_buffer_fixture.h"

namespace parityd::testing {
namespace {

using enum absl::StatusCode;
using internal::GpuAllocation;

const CodeSpec kSplitCode{"rs-simd16", 5, 5};
// All on one device buffer; on several; data only; parity only; and both mixed.
constexpr std::array kLocations = {"0", "012", "00000hhhhh", "hhhhh00000", "0h1"};

TEST_F(DeviceBufferTest, MatchesTheVectors) {
  const auto buffer = client_->AllocateDeviceBuffer(256 * kMiB).value();
  int tested_count = 0;
  for (const TestVector& vector : LoadTestVectors()) {
    const auto& [name, k, m, exponents, matrix] = vector.code;
    const size_t bytes = vector.shard_bytes;
    if (uint64_t{k} * m * bytes > 4 * kMiB && !UsesRealGpu()) continue;
    Shard data;
    for (const Shard& shard : MakeSeededShards(k, bytes, vector.seed)) data.append_range(shard);
    ASSERT_EQ(buffer->CopyFromHost(0, data), absl::OkStatus());
    const StridedBatch batch{
        1, bytes, {buffer->bytes(), bytes}, {buffer->bytes().subspan(data.size()), bytes}};
    ASSERT_EQ(client_->EncodeStrided({name, k, m, exponents, matrix}, batch), absl::OkStatus())
        << vector.Name();
    EXPECT_EQ(ComputeSha256({ReadBuffer(*buffer, data.size(), m * bytes)}), vector.parity_sha256)
        << vector.Name();
    ++tested_count;
  }
  EXPECT_GE(tested_count, 20);
}

TEST_F(DeviceBufferTest, EncodesReconstructsAndVerifiesInAnyLocations) {
  for (const char* locations : kLocations) {
    for (const auto& [spec, bytes] : {std::pair(kSplitCode, 70'002),
                                      {{"isal-cauchy8", 5, 5}, 777},
                                      {{"polkadot16", 4, 6}, 778}}) {
      SCOPED_TRACE(spec.name + " in " + locations);
      const DeviceStripe stripe(*client_, spec, bytes, locations);
      EXPECT_EQ(stripe.Encode(*client_, {.check_shared = true}), absl::OkStatus());
      EXPECT_TRUE(stripe.IsIntact());
      EXPECT_EQ(client_->Reconstruct(stripe.code, stripe.GetInputs({9, 1, 3, 5, 6, 8}),
                                     stripe.EraseShards({4, 0, 7})),
                absl::OkStatus());
      EXPECT_TRUE(stripe.IsIntact());
      EXPECT_TRUE(client_->Verify(stripe.code, stripe.GetAllInputs()).value());
      stripe.CorruptShard(1);
      EXPECT_FALSE(client_->Verify(stripe.code, stripe.GetAllInputs()).value());
      EXPECT_THAT(client_->Reconstruct(stripe.code, stripe.GetInputs({1, 2, 3, 5, 6, 8, 9}),
                                       stripe.EraseShards({0})),
                  IsError(kDataLoss, "contradict"));
    }
  }
}

TEST_F(DeviceBufferTest, LocatesUpdatesAndEncodesProgressivelyInAnyLocations) {
  for (const char* locations : kLocations) {
    SCOPED_TRACE(locations);
    const DeviceStripe stripe(*client_, kSplitCode, 3002, locations);
    const std::vector<InputShard> data = stripe.GetInputs({3, 0, 4, 1, 2});
    // The change from zeros is the parity itself.
    EXPECT_EQ(client_->Update(stripe.code, {}, data, stripe.EraseParity().parity),
              absl::OkStatus());
    EXPECT_TRUE(stripe.IsIntact());

    const auto encoder = client_->StartProgressiveEncode(stripe.code, 3002).value();
    EXPECT_EQ(encoder->Add(data[0].index, data[0].bytes), absl::OkStatus());
    EXPECT_EQ(encoder->AddShards(std::span(data).subspan(1)), absl::OkStatus());
    EXPECT_EQ(encoder->Finish(stripe.EraseParity().parity), absl::OkStatus());
    EXPECT_TRUE(stripe.IsIntact());

    EXPECT_TRUE(client_->Locate(stripe.code, stripe.GetAllInputs()).value().corrupt.empty());
    for (const size_t index : {2, 8}) stripe.CorruptShard(index);
    const Located located = client_->Locate(stripe.code, stripe.GetAllInputs()).value();
    ASSERT_EQ(located.corrupt.size(), 2);
    EXPECT_EQ(located.corrupt[0].bytes, stripe.expected[2]);
    EXPECT_EQ(located.corrupt[1].bytes, stripe.expected[8]);
    EXPECT_THAT(client_->Locate(stripe.code, stripe.GetInputs({0, 1, 2, 3, 4, 5})).status(),
                IsError(kDataLoss, "exceeds 0"));
    stripe.CorruptShard(0);
    EXPECT_THAT(client_->Locate(stripe.code, stripe.GetAllInputs()).status(),
                IsError(kDataLoss, "exceeds 2"));
  }
}

TEST_F(DeviceBufferTest, ComputesAndComparesCrcsOnRequest) {
  for (const char* locations : kLocations) {
    SCOPED_TRACE(locations);
    const DeviceStripe stripe(*client_, kSplitCode, 40'000, locations);
    std::vector<uint32_t> expected_crcs;
    for (const Shard& shard : stripe.expected) expected_crcs.push_back(Crc32c(shard));
    std::vector<uint32_t> crcs;
    EXPECT_EQ(stripe.Encode(*client_, {.crcs = &crcs}), absl::OkStatus());
    EXPECT_EQ(crcs, expected_crcs);
    const CallOptions options{.input_crcs = std::span(expected_crcs).first(5)};
    EXPECT_EQ(stripe.Encode(*client_, options), absl::OkStatus());
    stripe.CorruptShard(3);
    EXPECT_THAT(stripe.Encode(*client_, options), IsError(kDataLoss, "shard 3 has the CRC32C"));
  }
}

// The CPU's result for the same batch in ordinary memory is the reference, gaps included.
TEST_F(DeviceBufferTest, CodesStridedBatchesInAnyLocations) {
  constexpr size_t kBytes = kMiB;
  const Code code{"rs-simd16", 4, 2};
  const TestDaemon reference_daemon;
  const auto reference = reference_daemon.Connect();
  const auto device = client_->AllocateDeviceBuffer(2 * kBytes).value();
  const auto host = client_->AllocateShared(2 * kBytes).value();
  for (const auto& [shard_bytes, gap] : {std::pair<size_t, size_t>(512, 0), {1206, 3}, {12, 5}}) {
    const size_t pitch = shard_bytes + gap;
    const auto make_batch = [&](MutableBytes inputs, MutableBytes outputs) {
      return StridedBatch{150,
                          shard_bytes,
                          {inputs.first(kBytes), pitch, 4 * pitch + gap},
                          {outputs.last(kBytes), 150 * pitch, pitch}};
    };
    const Shard initial = MakeSeededShards(1, 2 * kBytes, shard_bytes)[0];
    Shard expected = initial;
    ASSERT_EQ(reference->EncodeStrided(code, make_batch(expected, expected)), absl::OkStatus());
    for (const auto& [inputs, outputs] : {std::pair(device->bytes(), device->bytes()),
                                          {device->bytes(), host->bytes()},
                                          {host->bytes(), device->bytes()}}) {
      ASSERT_EQ(device->CopyFromHost(0, initial), absl::OkStatus());
      std::ranges::copy(initial, host->bytes().begin());
      ASSERT_EQ(client_->EncodeStrided(code, make_batch(inputs, outputs)), absl::OkStatus());
      EXPECT_TRUE(expected == (outputs.data() == host->bytes().data()
                                   ? Shard(std::from_range, outputs)
                                   : ReadBuffer(*device, 0, 2 * kBytes)))
          << shard_bytes;
    }
  }
}

TEST_F(DeviceBufferTest, RebuildsAndVerifiesStridedBatchesBeyond4GiB) {
  constexpr size_t kStride = size_t{1100} * kMiB;
  constexpr size_t kStripeCount = 5;
  const CodeSpec spec{"leopard16", 2, 2};
  const Code code{spec.name, spec.k, spec.m};
  auto buffer = client_->AllocateDeviceBuffer((kStripeCount - 1) * kStride + kMiB);
  if (!buffer.ok() && !UsesRealGpu())
    GTEST_SKIP() << "PoCL's memory is too small: " << buffer.status();
  DeviceBuffer& memory = *buffer.value();
  for (size_t stripe = 0; stripe < kStripeCount; ++stripe) {
    for (const size_t index : {1, 3}) {
      ASSERT_EQ(memory.CopyFromHost(stripe * kStride + index * 64,
                                    MakeReferenceStripe(spec, 64, stripe)[index]),
                absl::OkStatus());
    }
  }
  const StridedBatch rebuild{kStripeCount,
                             64,
                             {memory.bytes(), 64, kStride, {1, 3}},
                             {memory.bytes(), 64, kStride, {0, 2}},
                             {1, 3},
                             {0, 2}};
  ASSERT_EQ(client_->ReconstructStrided(code, rebuild), absl::OkStatus());
  EXPECT_EQ(ReadBuffer(memory, 4 * kStride, 64), MakeReferenceStripe(spec, 64, 4)[0]);
  ASSERT_EQ(memory.CopyFromHost(4 * kStride, Shard(8)), absl::OkStatus());
  EXPECT_THAT(
      client_
          ->VerifyStrided(code, {kStripeCount, 64, {memory.bytes(), 64, kStride}, {}, {0, 1, 2, 3}})
          .value(),
      ::testing::ElementsAre(true, true, true, true, false));
}

// Together the stripes use more buffers than one pass can.
TEST_F(DeviceBufferTest, EncodesABatchOfStripesInManyBuffers) {
  std::deque<DeviceStripe> stripes;
  std::vector<EncodeStripe> batch(4);
  for (size_t i = 0; i < batch.size(); ++i) {
    batch[i] = stripes.emplace_back(*client_, kSplitCode, 100 + 2 * i, "0123456").EraseParity();
  }
  EXPECT_THAT(client_->EncodeBatch(stripes[0].code, batch), ::testing::Each(absl::OkStatus()));
  for (const DeviceStripe& stripe : stripes) EXPECT_TRUE(stripe.IsIntact());
}

TEST_F(DeviceBufferTest, RegistersTheCallersAllocationAndKeepsItsContents) {
  const auto allocation = GpuAllocation::Create(4 * kMiB, 0).value();
  const MutableBytes bytes = allocation->bytes();
  const Shard contents = MakeSeededShards(1, bytes.size(), 1)[0];
  ASSERT_EQ(allocation->Upload(0, contents), absl::OkStatus());
  EXPECT_THAT(client_->RegisterDeviceBuffer(bytes.subspan(2 * kMiB)).status(),
              IsError(kInvalidArgument, "descriptor"));
  Shard host_memory(4096);
  EXPECT_THAT(client_->RegisterDeviceBuffer(host_memory).status(),
              IsError(kInvalidArgument, "cuMemCreate"));

  const auto buffer = client_->RegisterDeviceBuffer(bytes).value();
  EXPECT_TRUE(ReadBuffer(*buffer, 0, bytes.size()) == contents);
  EXPECT_THAT(client_->RegisterDeviceBuffer(bytes).status(), IsError(kInvalidArgument, "overlaps"));
  ASSERT_EQ(
      client_->EncodeStrided({"matrix8", 1, 1, {}, {1}}, {1, 999, {bytes}, {bytes.last(999)}}),
      absl::OkStatus());
  EXPECT_EQ(ReadBuffer(*buffer, bytes.size() - 999, 999), ReadBuffer(*buffer, 0, 999));
}

TEST_F(DeviceBufferTest, WorksThroughTheCApi) {
  const std::string address = daemon_->address();
  const parityd_client_options options{.size = sizeof(options), .address = address.c_str()};
  parityd_client* client = nullptr;
  parityd_device_buffer* buffer = nullptr;
  parityd_error error;
  ASSERT_EQ(parityd_connect(&options, &client, &error), PARITYD_OK);
  Shard shard = {1, 2, 3};
  EXPECT_EQ(parityd_device_buffer_register(client, shard.data(), 3, &buffer, &error),
            PARITYD_INVALID_ARGUMENT);
  ASSERT_EQ(parityd_device_buffer_allocate(client, 6, 0, &buffer, &error), PARITYD_OK)
      << error.message;
  EXPECT_EQ(parityd_device_buffer_copy_from_host(buffer, 0, shard.data(), 3, &error), PARITYD_OK);
  const uint32_t factor = 2;
  const parityd_code code{"matrix8", 1, 1, nullptr, &factor};
  uint8_t* const data = parityd_device_buffer_bytes(buffer);
  uint8_t* const parity = data + 3;
  const parityd_encode_stripe stripe{3, &data, &parity};
  EXPECT_EQ(parityd_encode(client, &code, &stripe, nullptr, &error), PARITYD_OK) << error.message;
  EXPECT_EQ(parityd_device_buffer_copy_to_host(buffer, 4, shard.data(), 3, &error),
            PARITYD_INVALID_ARGUMENT);
  EXPECT_EQ(parityd_device_buffer_copy_to_host(buffer, 3, shard.data(), 3, &error), PARITYD_OK);
  EXPECT_EQ(shard, Shard({2, 4, 6}));
  parityd_disconnect(client);
  parityd_device_buffer_free(buffer);
}

TEST_F(DeviceBufferTest, RejectsInvalidArguments) {
  EXPECT_THAT(client_->AllocateDeviceBuffer(0).status(), IsError(kInvalidArgument, "size is 0"));
  EXPECT_THAT(client_->AllocateDeviceBuffer(1, 99).status(),
              IsError(kInvalidArgument, "gpu is 99"));
  EXPECT_THAT(client_->AllocateDeviceBuffer(size_t{1} << 40).status(),
              IsError(kResourceExhausted, "CUDA_ERROR_OUT_OF_MEMORY"));

  const DeviceStripe stripe(*client_, kSplitCode, 64);
  const MutableBytes memory = stripe.buffers.at('0')->bytes();
  const auto reconstruct = [&](uint32_t index, MutableBytes output) {
    return client_->Reconstruct(stripe.code, stripe.GetInputs({0, 1, 2, 3, 4}),
                                {{{index, output}}});
  };
  Shard ordinary(64);
  EXPECT_THAT(reconstruct(5, ordinary), IsError(kInvalidArgument, "AllocateShared"));
  EXPECT_THAT(client_->EncodeStrided({"leopard16", 1, 1}, {1, 64, {memory}, {ordinary}}),
              IsError(kInvalidArgument, "AllocateShared"));
  EXPECT_THAT(reconstruct(5, {memory.last(63).data(), 64}),
              IsError(kInvalidArgument, "do not fit"));
  EXPECT_THAT(reconstruct(5, stripe.shards[4]), IsError(kInvalidArgument, "overlap"));
  EXPECT_THAT(reconstruct(0, stripe.shards[5]), IsError(kInvalidArgument, "also given"));
  EXPECT_TRUE(stripe.IsIntact());

  const DeviceStripe scattered(*client_, {"leopard16", 15, 2}, 64, "0123456789ABCDEFG");
  EXPECT_THAT(scattered.Encode(*client_), IsError(kInvalidArgument, "17 device buffers"));
}

TEST_F(DeviceBufferTest, NamesWhatIsMissing) {
  EXPECT_THAT(TestDaemon().Connect()->AllocateDeviceBuffer(1).status(),
              IsError(kFailedPrecondition, "uses no GPU"));
  const auto describe = [](const char* devices) {
    return EvaluateDeviceBuffers(DeviceChoice(devices), FindOpenClDevices()).detail();
  };
  EXPECT_THAT(describe("opencl:0"), ::testing::StartsWith("available on opencl:0 (GPU-"));
  EXPECT_EQ(describe("cpu"), "unavailable: no GPU is in use");
  if (UsesRealGpu()) return;
  SetBehaviors("import snapshot");
  EXPECT_THAT(client_->AllocateDeviceBuffer(1).status(),
              IsError(kFailedPrecondition, "not visible"));
  SetBehaviors("amd");
  EXPECT_EQ(describe("opencl:0"), "unavailable: opencl:0 lacks cl_khr_external_memory_opaque_fd");
  EXPECT_THAT(StartDaemon(absl::Minutes(1))->Connect()->AllocateDeviceBuffer(1).status(),
              IsError(kFailedPrecondition, "cl_khr_external_memory_opaque_fd"));
  SetBehaviors("import");
}

TEST_F(DeviceBufferTest, RejectsInvalidRequestsWithoutHarmToOthers) {
  const DeviceStripe bystander(*client_, kSplitCode, 1000);
  const uint64_t initial_fault_count = CountFaults(*client_);
  const auto allocation = GpuAllocation::Create(1, 0).value();
  const size_t size = allocation->bytes().size();
  const std::string zeros(kNonceBytes, 0);
  const std::string path =
      *GetUnixSocketPath(daemon_->address()) + client_->codes().limits().shared_memory_socket();
  FileDescriptor socket;
  const auto send = [&](uint64_t bytes, const std::string& uuid, const std::string& nonce,
                        FileDescriptor file) {
    socket = ConnectToUnixSocket(path, SOCK_SEQPACKET).value();
    return RequestRegion(socket, {bytes, uuid, nonce, std::move(file)});
  };
  const auto export_file = [&] { return allocation->Export().value(); };
  const std::string& uuid = allocation->gpu_uuid();
  EXPECT_THAT(send(size, zeros, zeros, export_file()).status(),
              IsError(kFailedPrecondition, "GPU-00000000-0000-0000-0000-000000000000"));
  EXPECT_THAT(send(size, uuid, zeros, {}).status(), IsError(kInvalidArgument, "no descriptor"));
  EXPECT_THAT(send(size, uuid, std::string(kNonceBytes, 1), export_file()).status(),
              IsError(kInvalidArgument, "nonce"));
  for (const uint64_t bytes : {uint64_t{0}, uint64_t{size - 1}, uint64_t{1} << 60}) {
    EXPECT_THAT(send(bytes, uuid, zeros, export_file()).status(),
                IsError(kInvalidArgument, "size is"));
  }
  EXPECT_THAT(
      send(size, uuid, zeros, FileDescriptor(open("/dev/null", O_RDWR | O_CLOEXEC))).status(),
      IsError(kInvalidArgument, "cannot import"));
  EXPECT_THAT(send(2 * size, uuid, zeros, export_file()).status(),
              IsError(kInvalidArgument, "cannot import"));

  v1::CodeStridedRequest request;
  request.set_operation(v1::CodeStridedRequest::OPERATION_ENCODE);
  request.mutable_code()->set_name("leopard16");
  request.mutable_code()->set_data_shards(1);
  request.mutable_code()->set_parity_shards(1);
  request.set_stripe_count(1);
  request.set_shard_bytes(64);
  request.mutable_inputs()->set_region(send(size, uuid, zeros, export_file()).value().token);
  *request.mutable_outputs() = request.inputs();
  request.mutable_outputs()->set_base(size - 63);
  grpc::ClientContext context;
  v1::CodeStridedResponse response;
  EXPECT_THAT(
      FromGrpcStatus(v1::CoderService::Stub(grpc::CreateChannel(daemon_->address(),
                                                                grpc::InsecureChannelCredentials()))
                         .CodeStrided(&context, request, &response)),
      IsError(kInvalidArgument, "do not fit"));

  EXPECT_EQ(bystander.Encode(*client_), absl::OkStatus());
  EXPECT_TRUE(bystander.IsIntact());
  EXPECT_EQ(CountFaults(*client_), initial_fault_count);
}

}  // namespace
}  // namespace parityd::testing
