#pragma once

#include <grpcpp/create_channel.h>
#include <grpcpp/server_builder.h>
#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <mutex>

#include "common/rpc/address.h"
#include "common/rpc/protocol.h"
#include "parityd/v1/parityd.grpc.pb.h"
#include "tests/support/test_daemon.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {

// Forwards a client's RPCs to the daemon, and lets a test modify requests and responses.
class FaultInjectingProxy final : public v1::CoderService::Service {
 public:
  using Message = google::protobuf::Message;

  explicit FaultInjectingProxy(const TestDaemon& daemon)
      : stub_(grpc::CreateChannel(daemon.address(), grpc::InsecureChannelCredentials())) {
    info_.codes = daemon.Connect()->codes();
    const std::string path = directory_.path() + "/socket";
    std::filesystem::create_symlink(*GetUnixSocketPath(daemon.address()) + kRegionSocketSuffix,
                                    path + kRegionSocketSuffix);
    server_ = grpc::ServerBuilder()
                  .AddListeningPort("unix:" + path, grpc::InsecureServerCredentials())
                  .SetMaxReceiveMessageSize(-1)
                  .RegisterService(this)
                  .RegisterService(&info_)
                  .BuildAndStart();
  }

  // With a pool, also waits until the client uses it.
  std::unique_ptr<Client> Connect(size_t shared_pool_bytes = 0) {
    auto client = Client::Connect({.address = "unix:" + directory_.path() + "/socket",
                                   .shared_pool_bytes = shared_pool_bytes})
                      .value();
    if (shared_pool_bytes > 0) WaitForPool(*client);
    return client;
  }

  // Resets `calls` and `request_bytes`.
  void WaitForPool(Client& client) {
    std::vector<uint8_t> data(size_t{128} << 10);
    std::vector<uint8_t> parity(data.size());
    EXPECT_TRUE(WaitUntil([&] {
      request_bytes = 0;
      return client.Encode({"backblaze8", 1, 1}, {{data}}, {{parity}}).ok() &&
             request_bytes < data.size();
    }));
    calls = 0;
    request_bytes = 0;
  }

  // The hooks run one at a time. An error from `on_response` replaces the daemon's status.
  std::function<void(Message&)> on_request = [](Message&) {};
  std::function<grpc::Status(grpc::ServerContext&, Message&)> on_response =
      [](grpc::ServerContext&, Message&) { return grpc::Status::OK; };
  std::atomic<int> calls = 0;
  std::atomic<size_t> request_bytes = 0;

 private:
  using Context = grpc::ServerContext;
  using Stub = v1::CoderService::Stub;

  struct Info final : v1::InfoService::Service {
    grpc::Status ListCodes(Context*, const v1::ListCodesRequest*,
                           v1::ListCodesResponse* reply) override {
      *reply = codes;
      return grpc::Status::OK;
    }
    grpc::Status GetStats(Context*, const v1::GetStatsRequest*,
                          v1::GetStatsResponse* reply) override {
      reply->set_memory_budget_bytes(UINT64_MAX);
      return grpc::Status::OK;
    }
    v1::ListCodesResponse codes;
  };

  static void CopyReason(const grpc::ClientContext& source, Context& destination) {
    const auto& metadata = source.GetServerTrailingMetadata();
    if (const auto reason = metadata.find(kReasonMetadataKey); reason != metadata.end()) {
      destination.AddTrailingMetadata(kReasonMetadataKey,
                                      {reason->second.begin(), reason->second.end()});
    }
  }

  template <typename Method, typename Request, typename Reply>
  grpc::Status Forward(Method method, Context& context, Request request, Reply* reply) {
    const std::lock_guard lock(mutex_);
    ++calls;
    request_bytes += request.ByteSizeLong();
    on_request(request);
    grpc::ClientContext upstream_context;
    grpc::Status status = (stub_.*method)(&upstream_context, request, reply);
    CopyReason(upstream_context, context);
    if (status.ok()) status = on_response(context, *reply);
    if (!status.ok()) context.AddTrailingMetadata(kAnsweredMetadataKey, "1");
    return status;
  }

  grpc::Status Encode(Context* context, const v1::EncodeRequest* request,
                      v1::EncodeResponse* reply) override {
    return Forward(&Stub::Encode, *context, *request, reply);
  }
  grpc::Status EncodeBatch(Context* context, const v1::EncodeBatchRequest* request,
                           v1::EncodeBatchResponse* reply) override {
    return Forward(&Stub::EncodeBatch, *context, *request, reply);
  }
  grpc::Status ReconstructBatch(Context* context, const v1::ReconstructBatchRequest* request,
                                v1::ReconstructBatchResponse* reply) override {
    return Forward(&Stub::ReconstructBatch, *context, *request, reply);
  }
  grpc::Status Reconstruct(Context* context, const v1::ReconstructRequest* request,
                           v1::ReconstructResponse* reply) override {
    return Forward(&Stub::Reconstruct, *context, *request, reply);
  }
  grpc::Status CodeStrided(Context* context, const v1::CodeStridedRequest* request,
                           v1::CodeStridedResponse* reply) override {
    return Forward(&Stub::CodeStrided, *context, *request, reply);
  }
  grpc::Status Locate(Context* context, const v1::LocateRequest* request,
                      v1::LocateResponse* reply) override {
    return Forward(&Stub::Locate, *context, *request, reply);
  }

  grpc::Status EncodeProgressive(
      Context* context,
      grpc::ServerReaderWriter<v1::EncodeProgressiveResponse, v1::EncodeProgressiveRequest>* stream)
      override {
    context->AddInitialMetadata(kAdmittedHeader, "1");
    context->AddTrailingMetadata(kAnsweredMetadataKey, "1");
    stream->SendInitialMetadata();
    grpc::ClientContext upstream_context;
    const auto daemon = stub_.EncodeProgressive(&upstream_context);
    for (v1::EncodeProgressiveRequest request; stream->Read(&request);) {
      ++calls;
      request_bytes += request.ByteSizeLong();
      on_request(request);
      if (!daemon->Write(request)) break;
      if (!request.has_shared_memory()) continue;
      v1::EncodeProgressiveResponse reply;
      if (!daemon->Read(&reply)) break;
      on_response(*context, reply);
      if (!stream->Write(reply) || request.shards().empty()) break;
    }
    daemon->WritesDone();
    for (v1::EncodeProgressiveResponse reply; daemon->Read(&reply); stream->Write(reply)) {
      on_response(*context, reply);
    }
    grpc::Status status = daemon->Finish();
    CopyReason(upstream_context, *context);
    return status;
  }

  TemporaryDirectory directory_;
  Stub stub_;
  Info info_;
  std::mutex mutex_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace parityd::testing
