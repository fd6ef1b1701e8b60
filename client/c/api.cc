// The functions of parityd.h, each one call to the C++ library.
#include <memory>
#include <utility>

#include "client/c/arguments.h"
#include "client/c/errors.h"
#include "common/rpc/grpc_workarounds.h"
#include "common/status_macros.h"

struct parityd_client {
  std::unique_ptr<parityd::Client> client;
};

struct parityd_buffer {
  std::unique_ptr<parityd::SharedBuffer> buffer;
};

struct parityd_device_buffer {
  std::unique_ptr<parityd::DeviceBuffer> buffer;
};

namespace parityd::c {
namespace {

Client& ToClient(parityd_client* client) { return *CheckNotNull(client, "client")->client; }

template <typename Stripe, typename... Context>
auto ToStripes(const Stripe* stripes, size_t count, const Context&... context) {
  std::vector<decltype(ToStripe(*stripes, context...))> result;
  result.reserve(count);
  for (const Stripe& stripe : ToSpan(stripes, count, "stripes")) {
    result.push_back(ToStripe(stripe, context...));
  }
  return result;
}

}  // namespace

extern "C" {

const char* parityd_version() { return PARITYD_VERSION; }

void parityd_tune_process() { TuneProcessForGrpc(); }

parityd_status parityd_connect(const parityd_client_options* options, parityd_client** client,
                               parityd_error* error) {
  return RunAndReport(error, 1, [&]() -> absl::Status {
    *CheckNotNull(client, "client") = nullptr;
    ASSIGN_OR_RETURN(auto connected, Client::Connect(ToClientOptions(options)));
    *client = new parityd_client{std::move(connected)};
    return absl::OkStatus();
  });
}

void parityd_disconnect(parityd_client* client) { delete client; }

parityd_status parityd_buffer_allocate(parityd_client* client, size_t bytes,
                                       parityd_buffer** buffer, parityd_error* error) {
  return RunAndReport(error, 1, [&]() -> absl::Status {
    *CheckNotNull(buffer, "buffer") = nullptr;
    ASSIGN_OR_RETURN(auto allocated, ToClient(client).AllocateShared(bytes));
    *buffer = new parityd_buffer{std::move(allocated)};
    return absl::OkStatus();
  });
}

uint8_t* parityd_buffer_bytes(const parityd_buffer* buffer) {
  return buffer == nullptr ? nullptr : buffer->buffer->bytes().data();
}

void parityd_buffer_free(parityd_buffer* buffer) { delete buffer; }

parityd_status parityd_device_buffer_allocate(parityd_client* client, size_t bytes, int32_t gpu,
                                              parityd_device_buffer** buffer,
                                              parityd_error* error) {
  return RunAndReport(error, 1, [&]() -> absl::Status {
    *CheckNotNull(buffer, "buffer") = nullptr;
    ASSIGN_OR_RETURN(auto allocated, ToClient(client).AllocateDeviceBuffer(bytes, gpu));
    *buffer = new parityd_device_buffer{std::move(allocated)};
    return absl::OkStatus();
  });
}

parityd_status parityd_device_buffer_register(parityd_client* client, void* allocation,
                                              size_t bytes, parityd_device_buffer** buffer,
                                              parityd_error* error) {
  return RunAndReport(error, 1, [&]() -> absl::Status {
    *CheckNotNull(buffer, "buffer") = nullptr;
    ASSIGN_OR_RETURN(auto registered, ToClient(client).RegisterDeviceBuffer(ToSpan(
                                          static_cast<uint8_t*>(allocation), bytes, "allocation")));
    *buffer = new parityd_device_buffer{std::move(registered)};
    return absl::OkStatus();
  });
}

uint8_t* parityd_device_buffer_bytes(const parityd_device_buffer* buffer) {
  return buffer == nullptr ? nullptr : buffer->buffer->bytes().data();
}

parityd_status parityd_device_buffer_copy_from_host(parityd_device_buffer* buffer, size_t offset,
                                                    const uint8_t* source, size_t bytes,
                                                    parityd_error* error) {
  return RunAndReport(error, 1, [&] {
    return CheckNotNull(buffer, "buffer")
        ->buffer->CopyFromHost(offset, ToSpan(source, bytes, "source"));
  });
}

parityd_status parityd_device_buffer_copy_to_host(const parityd_device_buffer* buffer,
                                                  size_t offset, uint8_t* destination, size_t bytes,
                                                  parityd_error* error) {
  return RunAndReport(error, 1, [&] {
    return CheckNotNull(buffer, "buffer")
        ->buffer->CopyToHost(offset, ToSpan(destination, bytes, "destination"));
  });
}

void parityd_device_buffer_free(parityd_device_buffer* buffer) { delete buffer; }

parityd_status parityd_encode(parityd_client* client, const parityd_code* code,
                              const parityd_encode_stripe* stripe,
                              const parityd_call_options* options, parityd_error* error) {
  return RunAndReport(error, 1, [&] {
    const Code cpp_code = ToCode(code);
    const auto [data, parity] = ToStripe(*CheckNotNull(stripe, "stripe"), cpp_code);
    CallArguments call(options, data.size());
    return ToClient(client).Encode(cpp_code, data, parity, call.options());
  });
}

parityd_status parityd_reconstruct(parityd_client* client, const parityd_code* code,
                                   const parityd_reconstruct_stripe* stripe,
                                   const parityd_call_options* options, parityd_error* error) {
  return RunAndReport(error, 1, [&] {
    const auto [given, wanted] = ToStripe(*CheckNotNull(stripe, "stripe"));
    CallArguments call(options, given.size());
    return ToClient(client).Reconstruct(ToCode(code), given, wanted, call.options());
  });
}

parityd_status parityd_encode_batch(parityd_client* client, const parityd_code* code,
                                    const parityd_encode_stripe* stripes, size_t count,
                                    const parityd_call_options* options, parityd_error* errors) {
  return RunAndReport(errors, count, [&] {
    const Code cpp_code = ToCode(code);
    CallArguments call(options, count * cpp_code.data_shards);
    return ToClient(client).EncodeBatch(cpp_code, ToStripes(stripes, count, cpp_code),
                                        call.options());
  });
}

parityd_status parityd_reconstruct_batch(parityd_client* client, const parityd_code* code,
                                         const parityd_reconstruct_stripe* stripes, size_t count,
                                         const parityd_call_options* options,
                                         parityd_error* errors) {
  return RunAndReport(errors, count, [&] {
    const auto batch = ToStripes(stripes, count);
    size_t input_count = 0;
    for (const ReconstructStripe& stripe : batch) input_count += stripe.given.size();
    CallArguments call(options, input_count);
    return ToClient(client).ReconstructBatch(ToCode(code), batch, call.options());
  });
}

parityd_status parityd_verify(parityd_client* client, const parityd_code* code, size_t shard_bytes,
                              const parityd_input* given, size_t given_count,
                              const parityd_call_options* options, parityd_error* error) {
  return RunAndReport(error, 1, [&]() -> absl::Status {
    const auto shards = ToInputs(given, given_count, shard_bytes);
    CallArguments call(options, given_count);
    ASSIGN_OR_RETURN(const bool is_consistent,
                     ToClient(client).Verify(ToCode(code), shards, call.options()));
    return is_consistent ? absl::OkStatus() : absl::DataLossError("the shards are inconsistent");
  });
}

}  // extern "C"

}  // namespace parityd::c
