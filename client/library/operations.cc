// The blocking and asynchronous forms of Client's coding methods.
#include <utility>

#include "client/library/batch_operations.h"
#include "client/library/stripe_operations.h"

namespace parityd {
namespace {

template <typename Result, typename... Parameters>
Result RunBlocking(internal::ClientResources& resources, void (*run)(Parameters...),
                   const auto&... arguments) {
  Result result;
  run({resources, /*is_blocking=*/true}, arguments...,
      [&](Result value) { result = std::move(value); });
  return result;
}

}  // namespace

absl::Status Client::Encode(const Code& code, std::span<const Bytes> data,
                            std::span<const MutableBytes> parity, const CallOptions& options) {
  return RunBlocking<absl::Status>(*state_, internal::RunEncode, code, data, parity, options);
}

void Client::EncodeAsync(const Code& code, std::span<const Bytes> data,
                         std::span<const MutableBytes> parity, const CallOptions& options,
                         Callback<absl::Status> done) {
  internal::RunEncode({*state_}, code, data, parity, options, std::move(done));
}

absl::Status Client::Reconstruct(const Code& code, std::span<const InputShard> given,
                                 std::span<const OutputShard> wanted, const CallOptions& options) {
  return RunBlocking<absl::Status>(*state_, internal::RunReconstruct, code, given, wanted, options);
}

void Client::ReconstructAsync(const Code& code, std::span<const InputShard> given,
                              std::span<const OutputShard> wanted, const CallOptions& options,
                              Callback<absl::Status> done) {
  internal::RunReconstruct({*state_}, code, given, wanted, options, std::move(done));
}

absl::Status Client::Update(const Code& code, std::span<const InputShard> before,
                            std::span<const InputShard> after,
                            std::span<const MutableBytes> parity_changes,
                            const CallOptions& options) {
  return RunBlocking<absl::Status>(*state_, internal::RunUpdate, code, before, after,
                                   parity_changes, options);
}

void Client::UpdateAsync(const Code& code, std::span<const InputShard> before,
                         std::span<const InputShard> after,
                         std::span<const MutableBytes> parity_changes, const CallOptions& options,
                         Callback<absl::Status> done) {
  internal::RunUpdate({*state_}, code, before, after, parity_changes, options, std::move(done));
}

absl::StatusOr<bool> Client::Verify(const Code& code, std::span<const InputShard> given,
                                    const CallOptions& options) {
  return RunBlocking<absl::StatusOr<bool>>(*state_, internal::RunVerify, code, given, options);
}

void Client::VerifyAsync(const Code& code, std::span<const InputShard> given,
                         const CallOptions& options, Callback<absl::StatusOr<bool>> done) {
  internal::RunVerify({*state_}, code, given, options, std::move(done));
}

absl::StatusOr<Located> Client::Locate(const Code& code, std::span<const InputShard> given,
                                       Spares spares, const CallOptions& options) {
  return RunBlocking<absl::StatusOr<Located>>(*state_, internal::RunLocate, code, given, spares,
                                              options);
}

void Client::LocateAsync(const Code& code, std::span<const InputShard> given, Spares spares,
                         const CallOptions& options, Callback<absl::StatusOr<Located>> done) {
  internal::RunLocate({*state_}, code, given, spares, options, std::move(done));
}

std::vector<absl::Status> Client::EncodeBatch(const Code& code,
                                              std::span<const EncodeStripe> stripes,
                                              const CallOptions& options) {
  return RunBlocking<std::vector<absl::Status>>(*state_, internal::RunEncodeBatch, code, stripes,
                                                options);
}

void Client::EncodeBatchAsync(const Code& code, std::span<const EncodeStripe> stripes,
                              const CallOptions& options,
                              Callback<std::vector<absl::Status>> done) {
  internal::RunEncodeBatch({*state_}, code, stripes, options, std::move(done));
}

std::vector<absl::Status> Client::ReconstructBatch(const Code& code,
                                                   std::span<const ReconstructStripe> stripes,
                                                   const CallOptions& options) {
  return RunBlocking<std::vector<absl::Status>>(*state_, internal::RunReconstructBatch, code,
                                                stripes, options);
}

void Client::ReconstructBatchAsync(const Code& code, std::span<const ReconstructStripe> stripes,
                                   const CallOptions& options,
                                   Callback<std::vector<absl::Status>> done) {
  internal::RunReconstructBatch({*state_}, code, stripes, options, std::move(done));
}

absl::Status Client::EncodeStrided(const Code& code, const StridedBatch& batch,
                                   const CallOptions& options) {
  return RunBlocking<absl::Status>(*state_, internal::RunStrided,
                                   v1::CodeStridedRequest::OPERATION_ENCODE, code, batch, options);
}

void Client::EncodeStridedAsync(const Code& code, const StridedBatch& batch,
                                const CallOptions& options, Callback<absl::Status> done) {
  internal::RunStrided({*state_}, v1::CodeStridedRequest::OPERATION_ENCODE, code, batch, options,
                       std::move(done));
}

absl::Status Client::ReconstructStrided(const Code& code, const StridedBatch& batch,
                                        const CallOptions& options) {
  return RunBlocking<absl::Status>(*state_, internal::RunStrided,
                                   v1::CodeStridedRequest::OPERATION_RECONSTRUCT, code, batch,
                                   options);
}

void Client::ReconstructStridedAsync(const Code& code, const StridedBatch& batch,
                                     const CallOptions& options, Callback<absl::Status> done) {
  internal::RunStrided({*state_}, v1::CodeStridedRequest::OPERATION_RECONSTRUCT, code, batch,
                       options, std::move(done));
}

absl::Status Client::UpdateStrided(const Code& code, const StridedBatch& batch,
                                   const CallOptions& options) {
  return RunBlocking<absl::Status>(*state_, internal::RunStrided,
                                   v1::CodeStridedRequest::OPERATION_UPDATE, code, batch, options);
}

void Client::UpdateStridedAsync(const Code& code, const StridedBatch& batch,
                                const CallOptions& options, Callback<absl::Status> done) {
  internal::RunStrided({*state_}, v1::CodeStridedRequest::OPERATION_UPDATE, code, batch, options,
                       std::move(done));
}

absl::StatusOr<std::vector<bool>> Client::VerifyStrided(const Code& code, const StridedBatch& batch,
                                                        const CallOptions& options) {
  return RunBlocking<absl::StatusOr<std::vector<bool>>>(*state_, internal::RunStridedVerify, code,
                                                        batch, options);
}

void Client::VerifyStridedAsync(const Code& code, const StridedBatch& batch,
                                const CallOptions& options,
                                Callback<absl::StatusOr<std::vector<bool>>> done) {
  internal::RunStridedVerify({*state_}, code, batch, options, std::move(done));
}

}  // namespace parityd
