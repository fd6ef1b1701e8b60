#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/operations/executor.h"
#include "engine/operations/request.h"

namespace parityd {

// Progressive encode: the parity of a stripe whose data shards arrive in any order. Not
// thread-safe, and unusable after an error. No method may be called while a callback is pending.
//
// Adding to the parity moves all of it to a device and back, so single shards are first collected
// into a group about as large as the parity.
class ParityAccumulator {
 public:
  using Callback = std::move_only_function<void(absl::Status)>;
  // Writes a piece of a shard to its argument, and returns the CRC32C of the piece.
  using PieceWriter = absl::FunctionRef<uint32_t(uint8_t*)>;

  // Also validates its arguments. Saturates on overflow.
  static absl::StatusOr<uint64_t> GetWorkspaceBytes(const CodeSpec& code, uint64_t shard_bytes);

  // `workspace` has GetWorkspaceBytes(code, shard_bytes) bytes.
  ParityAccumulator(Executor& executor, CodeSpec code, uint64_t shard_bytes, CallContext context,
                    const std::shared_ptr<uint8_t>& workspace);

  // Copies the next `bytes` of shard `index` into the group, which must not be full, and returns
  // their CRC32C.
  absl::StatusOr<uint32_t> AddPiece(uint32_t index, size_t bytes, PieceWriter write_piece);
  bool is_group_full() const;
  void FlushGroup(Callback callback);

  // Whether `shard_count` whole shards are enough for a job of their own.
  bool ShouldAddInPlace(size_t shard_count) const;
  // Adds whole shards without copying them. A mismatch with `client_crcs` is DATA_LOSS.
  void AddInPlace(Indexes indexes, ShardLayout shards,
                  std::vector<std::optional<uint32_t>> client_crcs, Callback callback);
  // The CRC32Cs of the data shards of the last job.
  std::span<const uint32_t> last_data_crcs() const { return last_data_crcs_; }

  // INVALID_ARGUMENT unless every data shard has been added.
  absl::Status CheckComplete() const;

  // After CheckComplete: copies the parity to `outputs`, which are on a device, with verified jobs.
  void CopyParityToDevice(ShardLayout outputs, Callback callback);

  // The parity shards, back to back, and their CRC32Cs as the device computed them.
  std::span<const uint8_t> parity() const { return {sums_, code().m * shard_bytes()}; }
  const std::vector<uint32_t>& parity_crcs() const { return sum_crcs_; }
  const CodeSpec& code() const { return request_.code(); }
  size_t shard_bytes() const { return request_.job.shard_bytes; }
  const std::string& devices() const { return devices_; }

 private:
  absl::Status BeginShard(uint32_t index);
  void CopyParityShard(size_t row, ShardLayout outputs, Callback callback);
  void RunJob(Indexes indexes, ShardLayout shards, std::vector<std::optional<uint32_t>> crcs,
              Callback callback);

  Executor& executor_;
  StripeRequest request_;
  StripeRequest copy_request_;
  const size_t group_capacity_;

  // The workspace holds the group, then two sets of sums that alternate.
  const ShardBuffer workspace_;
  uint8_t* const group_;
  uint8_t* sums_;
  uint8_t* next_sums_;

  Indexes group_indexes_;
  std::vector<std::optional<uint32_t>> group_crcs_;
  size_t missing_bytes_ = 0;  // Of the group's last shard.
  std::vector<bool> received_;
  size_t summed_count_ = 0;
  std::vector<uint32_t> sum_crcs_;
  std::vector<uint32_t> last_data_crcs_;
  std::string devices_;
};

}  // namespace parityd
