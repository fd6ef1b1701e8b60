// Client calls on a precomputed stripe, so that every byte of every reply can be verified.
#pragma once

#include <grpcpp/channel.h>

#include <memory>
#include <random>
#include <vector>

#include "parityd/client.h"
#include "tests/support/stripes.h"

namespace parityd::testing {

// Exits unless `status` is OK.
void RequireOk(const absl::Status& status);

struct KnownStripe {
  KnownStripe(const CodeSpec& spec, size_t bytes_per_shard);

  Code code;
  size_t shard_bytes;
  Shards shards;
};

// Makes calls and exits on a wrong reply. Not thread-safe.
class CheckedCaller {
 public:
  enum class Kind {
    kEncode,
    kReconstruct,
    kBatch,
    kVerify,
    kLocate,
    kUpdate,
    kProgressive,
    kTileStream,  // Through a generated stub on `channel`.
  };

  // `outputs` must hold m shards of the largest width. If `shared_copy` is not empty, the inputs
  // are read from it; it holds all shards contiguously.
  CheckedCaller(Client& client, std::shared_ptr<grpc::Channel> channel, const KnownStripe& stripe,
                MutableBytes outputs, Bytes shared_copy = {});

  // Makes one call on `width` byte columns (a multiple of 64) at a random offset.
  absl::Status Call(Kind kind, size_t width, const CallOptions& options = {});

 private:
  absl::Status Encode(const CallOptions& options);
  absl::Status Reconstruct(const CallOptions& options);
  absl::Status EncodeBatch(const CallOptions& options);
  absl::Status Verify(const CallOptions& options);
  absl::Status Locate(const CallOptions& options);
  absl::Status Update(const CallOptions& options);
  absl::Status EncodeProgressive(const CallOptions& options);
  absl::Status EncodeStream(const CallOptions& options);

  Bytes GetExpected(uint32_t index) const {
    return Bytes(stripe_.shards[index]).subspan(offset_, width_);
  }
  Bytes GetInput(uint32_t index) const;
  std::vector<InputShard> GetInputs(const Indexes& indexes) const;
  // Returns all shards, with one bit of shard `index` flipped.
  std::vector<InputShard> GetCorruptedInputs(uint32_t index);
  // Returns output buffers for `indexes`, poisoned so that a missing write is detected.
  std::vector<MutableBytes> PrepareOutputs(const Indexes& indexes);
  absl::Status VerifyOutputs(const absl::Status& status, const Indexes& indexes) const;
  void RequireCorrect(bool is_correct) const;

  Client& client_;
  const std::shared_ptr<grpc::Channel> channel_;
  const KnownStripe& stripe_;
  const MutableBytes outputs_;
  const Bytes shared_copy_;
  const Indexes data_;
  const Indexes parity_;
  std::mt19937_64 random_{std::random_device()()};
  const std::string client_id_ = std::to_string(random_());

  // The call in progress.
  Kind kind_ = Kind::kEncode;
  size_t offset_ = 0;
  size_t width_ = 0;
};

// Returns a shared buffer with all shards of `stripe`, followed by `spare_bytes` unused bytes.
absl::StatusOr<std::unique_ptr<SharedBuffer>> CopyToShared(Client& client,
                                                           const KnownStripe& stripe,
                                                           size_t spare_bytes);

}  // namespace parityd::testing
