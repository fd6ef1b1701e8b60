#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/library/shared_buffers.h"
#include "client/library/tile.h"
#include "common/address_range_set.h"
#include "parityd/client.h"

namespace parityd::internal {

// One stripe of an operation, in the caller's buffers. Positions cover the inputs, then the
// outputs.
struct Stripe {
  struct ShardLocation {
    static constexpr uint32_t kUnshared = UINT32_MAX;

    bool is_shared() const { return region_number != kUnshared; }

    uint32_t region_number;  // An index into `regions`.
    size_t offset;           // In the region; for an unshared shard, the number of earlier ones.
  };

  // Checks the sizes and addresses of the shards, which the daemon cannot, since it receives tiles.
  absl::Status CheckShards();
  // Sets `regions`, `locations`, `unshared_count` and `is_on_device`.
  absl::Status FindRegions(const SharedBuffers& buffers);
  // After every tile has succeeded, compares their combined CRCs with `expected_crcs`.
  absl::Status CheckExpectedCrcs() const;

  // After FindRegions: copies the shard at `position`, wherever it is.
  absl::StatusOr<std::vector<uint8_t>> ReadShard(size_t position) const;

  InputShard GetShard(size_t position) const;
  size_t shard_count() const { return inputs.size() + outputs.size(); }
  bool is_shared() const { return unshared_count == 0; }

  std::string fields;  // The serialized request, without shards.
  std::vector<InputShard> inputs;
  std::vector<OutputShard> outputs;
  size_t shard_bytes = 0;
  size_t max_correction_count = 0;  // Shards that a response may carry besides `outputs`.
  // If set, receives the response to each tile, one at a time.
  std::function<absl::Status(const Stripe&, ColumnRange, const wire::Incoming&)> on_response;
  absl::Status status;

  bool check_shared = false;
  bool caller_verifies_outputs = false;
  std::vector<uint32_t> expected_crcs;  // Empty, or one for each input.
  std::vector<uint32_t> crcs;           // Empty, or by position; accumulated tile by tile.

  AddressRangeSet address_ranges;
  std::vector<std::shared_ptr<SharedRegion>> regions;
  std::vector<ShardLocation> locations;  // By position.
  size_t unshared_count = 0;
  bool is_on_device = false;  // Whether any shard is in a device buffer.
};

// Sets the outputs of `stripe` to the parity shards of `code`, or its status to INVALID_ARGUMENT.
void SetParityOutputs(const Code& code, std::span<const MutableBytes> parity, Stripe& stripe);

absl::Status CheckCrcOptions(const CallOptions& options, size_t input_count);

}  // namespace parityd::internal
