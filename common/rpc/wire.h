// Reads and writes parityd.proto's messages without copying their shard bytes into strings.
//
// A "stripe" here is any message whose field 1 is `repeated Shard`. Its shards are handled here;
// its other fields stay serialized, for the generated classes.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace parityd::wire {

// Limits for one message. A parsed stripe or shard is many times larger than its wire form.
inline constexpr size_t kMaxStripes = 4096;
inline constexpr size_t kMaxShards = size_t{1} << 20;
inline constexpr size_t kMaxFieldBytes = size_t{16} << 20;

// What field 1 of a message is. Repeated occurrences of a singular field are merged.
enum class Nesting {
  kBare,           // `repeated Shard`: the message is one stripe.
  kPacked,         // A singular Shard: the message is one stripe with at most one shard.
  kWrapped,        // Repeated stripes: a batch.
  kWrappedSingle,  // A singular stripe: a tile stream's message. `stripes` has at most one entry.
};

struct Extent {
  uint32_t position = 0;
  uint32_t size = 0;
};

class Incoming {
 public:
  struct Shard {
    std::optional<uint32_t> index;
    Extent data;
    std::optional<uint32_t> crc32c;
  };
  struct Stripe {
    std::vector<Shard> shards;
    std::string fields;
  };

  // INVALID_ARGUMENT if `buffer` is malformed; RESOURCE_EXHAUSTED if it exceeds a limit above.
  static absl::StatusOr<Incoming> Parse(grpc::ByteBuffer& buffer, Nesting nesting);

  void Copy(Extent extent, uint8_t* destination) const;
  // Also returns the CRC32C of the copied bytes, computed while they are cached.
  uint32_t CopyWithCrc(Extent extent, uint8_t* destination) const;

  std::vector<Stripe> stripes;
  std::string wrapper_fields;

 private:
  friend class Parser;

  template <typename Visit>
  void ForEachChunk(Extent extent, Visit visit) const;
  void CopyChunk(std::span<const uint8_t> chunk,
                 uint8_t*& destination) const;  // Advances `destination`.

  std::vector<grpc::Slice> slices_;
  std::vector<uint32_t> slice_ends_;
};

// Parses a stripe's `fields` as the generated class of its message.
template <typename Message>
absl::StatusOr<Message> ParseFields(const Incoming::Stripe& stripe) {
  Message message;
  if (message.ParseFromString(stripe.fields)) return message;
  return absl::InvalidArgumentError("the request is not valid Protocol Buffers");
}

class Outgoing {
 public:
  struct Shard {
    uint32_t index = 0;
    std::span<const uint8_t> data;
    std::optional<uint32_t> crc32c;
  };

  explicit Outgoing(Nesting nesting) : nesting_(nesting) {}

  // Large shards are not copied: gRPC holds `owner` for as long as it needs their bytes.
  void AddStripe(std::span<const Shard> shards, const std::string& fields,
                 const std::shared_ptr<const void>& owner);
  grpc::ByteBuffer Finish(const std::string& wrapper_fields = "");

 private:
  void AddHeader(uint32_t tag, uint32_t value);
  void FlushPending();

  Nesting nesting_;
  std::vector<grpc::Slice> slices_;
  std::string pending_;
};

}  // namespace parityd::wire
