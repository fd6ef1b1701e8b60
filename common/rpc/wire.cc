#include "common/rpc/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/crc32c.h"
#include "common/non_temporal_copy.h"

namespace parityd::wire {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

enum WireType : uint32_t {
  kVarint = 0,
  kFixed64 = 1,
  kDelimited = 2,
  kStartGroup = 3,
  kEndGroup = 4,
  kFixed32 = 5,
};

constexpr uint32_t kNestedTag = 1 << 3 | kDelimited;
constexpr uint32_t kIndexTag = 1 << 3 | kVarint;
constexpr uint32_t kDataTag = 2 << 3 | kDelimited;
constexpr uint32_t kCrcTag = 3 << 3 | kFixed32;
constexpr size_t kCrcFieldBytes = 5;

// Below this a copy is cheaper than a slice.
constexpr size_t kMinSliceBytes = 1024;

size_t GetHeaderBytes(size_t value) { return 1 + CodedOutputStream::VarintSize32(value); }

size_t GetShardBytes(const Outgoing::Shard& shard) {
  const size_t data = shard.data.size();
  return GetHeaderBytes(shard.index) + (data == 0 ? 0 : GetHeaderBytes(data) + data) +
         (shard.crc32c ? kCrcFieldBytes : 0);
}

bool IsWrapped(Nesting nesting) {
  return nesting == Nesting::kWrapped || nesting == Nesting::kWrappedSingle;
}

}  // namespace

class Parser {
 public:
  Parser(grpc::ByteBuffer& buffer, Nesting nesting, Incoming& message)
      : reader_(&buffer), input_(&reader_), nesting_(nesting), message_(message) {
    static_cast<void>(input_.PushLimit(static_cast<int>(buffer.Length())));
  }

  bool ReadMessage() {
    if (!IsWrapped(nesting_)) return ReadStripe(message_.stripes.emplace_back());
    auto& stripes = message_.stripes;
    return ReadFields(&message_.wrapper_fields, [&] {
      if (nesting_ == Nesting::kWrappedSingle && !stripes.empty()) return ReadStripe(stripes[0]);
      return CheckLimit(stripes.size() < kMaxStripes, "stripes", kMaxStripes) &&
             ReadStripe(stripes.emplace_back());
    });
  }

  const absl::Status& error() const { return error_; }

 private:
  bool ReadStripe(Incoming::Stripe& stripe) {
    return ReadFields(&stripe.fields, [&] {
      if (nesting_ == Nesting::kPacked && !stripe.shards.empty())
        return ReadShard(stripe.shards[0]);
      return CheckLimit(++shard_count_ <= kMaxShards, "shards", kMaxShards) &&
             ReadShard(stripe.shards.emplace_back());
    });
  }

  bool CheckLimit(bool is_within_limit, const char* unit, size_t limit) {
    if (!is_within_limit) {
      error_ = absl::ResourceExhaustedError(
          absl::StrFormat("a message may hold at most %d %s", limit, unit));
    }
    return is_within_limit;
  }

  // CodedInputStream accepts tags and sizes padded to 10 bytes; the generated classes accept 5.
  bool IsValidVarint32(int start) const { return input_.CurrentPosition() - start <= 5; }

  // Returns 0, an invalid tag, if the tag is malformed.
  uint32_t ReadTag() {
    const int start = input_.CurrentPosition();
    const uint32_t tag = input_.ReadTag();
    return IsValidVarint32(start) ? tag : 0;
  }

  bool ReadSize(int& size) {
    const int start = input_.CurrentPosition();
    return input_.ReadVarintSizeAsInt(&size) && IsValidVarint32(start) &&
           size <= input_.BytesUntilLimit();
  }

  bool SkipField(uint32_t tag) {
    uint64_t ignored = 0;
    int size = 0;
    switch (tag >> 3 == 0 ? ~0U : tag & 7) {
      case kVarint:
        return input_.ReadVarint64(&ignored);
      case kFixed64:
        return input_.Skip(8);
      case kDelimited:
        return ReadSize(size) && input_.Skip(size);
      case kStartGroup:
        return SkipGroup(tag);
      case kFixed32:
        return input_.Skip(4);
      default:
        return false;
    }
  }

  bool SkipGroup(uint32_t start_tag) {
    if (!input_.IncrementRecursionDepth()) return false;
    const uint32_t end_tag = start_tag - kStartGroup + kEndGroup;
    for (uint32_t tag = ReadTag(); tag != end_tag; tag = ReadTag()) {
      if (!SkipField(tag)) return false;
    }
    input_.DecrementRecursionDepth();
    return true;
  }

  // Calls `read_nested` within each field 1, and appends every other field to `other_fields`.
  template <typename ReadNested>
  bool ReadFields(std::string* other_fields, ReadNested read_nested) {
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t start = input_.CurrentPosition();
      const uint32_t tag = ReadTag();
      if (tag == kNestedTag) {
        int size = 0;
        if (!ReadSize(size)) return false;
        const auto outer_limit = input_.IncrementRecursionDepthAndPushLimit(size).first;
        if (!read_nested()) return false;
        input_.PopLimit(outer_limit);
        input_.DecrementRecursionDepth();
        continue;
      }
      if (!SkipField(tag)) return false;
      const Extent field{start, input_.CurrentPosition() - start};
      field_bytes_ += field.size;
      if (!CheckLimit(field_bytes_ <= kMaxFieldBytes, "bytes outside its shards", kMaxFieldBytes)) {
        return false;
      }
      other_fields->resize(other_fields->size() + field.size);
      message_.Copy(field, reinterpret_cast<uint8_t*>(other_fields->data() + other_fields->size() -
                                                      field.size));
    }
    return true;
  }

  bool ReadShard(Incoming::Shard& shard) {
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t tag = ReadTag();
      if (tag == kIndexTag) {
        if (!input_.ReadVarint32(&shard.index.emplace())) return false;
      } else if (tag == kDataTag) {
        int size = 0;
        if (!ReadSize(size)) return false;
        shard.data = {static_cast<uint32_t>(input_.CurrentPosition()), static_cast<uint32_t>(size)};
        if (!input_.Skip(size)) return false;
      } else if (tag == kCrcTag) {
        if (!input_.ReadLittleEndian32(&shard.crc32c.emplace())) return false;
      } else if (!SkipField(tag)) {
        return false;
      }
    }
    return true;
  }

  grpc::ProtoBufferReader reader_;
  CodedInputStream input_;
  const Nesting nesting_;
  Incoming& message_;
  size_t shard_count_ = 0;
  size_t field_bytes_ = 0;
  absl::Status error_ = absl::InvalidArgumentError("the message is not valid Protocol Buffers");
};

absl::StatusOr<Incoming> Incoming::Parse(grpc::ByteBuffer& buffer, Nesting nesting) {
  Incoming message;
  if (!buffer.Dump(&message.slices_).ok())
    return absl::InvalidArgumentError("the request has no message");
  uint32_t end = 0;
  for (const grpc::Slice& slice : message.slices_) {
    message.slice_ends_.push_back(end += slice.size());
  }
  Parser parser(buffer, nesting, message);
  if (!parser.ReadMessage()) return parser.error();
  return message;
}

template <typename Visit>
void Incoming::ForEachChunk(Extent extent, Visit visit) const {
  constexpr uint32_t kMaxChunkBytes = 64 << 10;
  size_t i = std::ranges::upper_bound(slice_ends_, extent.position) - slice_ends_.begin();
  while (extent.size > 0) {
    const uint32_t remaining_bytes = slice_ends_[i] - extent.position;
    const uint32_t bytes = std::min({remaining_bytes, extent.size, kMaxChunkBytes});
    if (bytes > 0) visit(std::span(slices_[i].end() - remaining_bytes, bytes));
    if (bytes == remaining_bytes) ++i;
    extent = {extent.position + bytes, extent.size - bytes};
  }
}

// A small message is cached, so its copy should not bypass the cache.
void Incoming::CopyChunk(std::span<const uint8_t> chunk, uint8_t*& destination) const {
  if (slice_ends_.back() > size_t{256} << 10) {
    CopyNonTemporal(destination, chunk.data(), chunk.size());
  } else {
    std::memcpy(destination, chunk.data(), chunk.size());
  }
  destination += chunk.size();
}

void Incoming::Copy(Extent extent, uint8_t* destination) const {
  ForEachChunk(extent, [&](std::span<const uint8_t> chunk) { CopyChunk(chunk, destination); });
}

uint32_t Incoming::CopyWithCrc(Extent extent, uint8_t* destination) const {
  uint32_t crc = 0;
  ForEachChunk(extent, [&](std::span<const uint8_t> chunk) {
    // Copy first: it hides memory latency better, and leaves the part cached for the CRC.
    constexpr size_t kPartBytes = size_t{32} << 10;
    while (!chunk.empty()) {
      const size_t line_offset = reinterpret_cast<uintptr_t>(destination) % 64;
      const auto part = chunk.first(std::min(chunk.size(), kPartBytes - line_offset));
      CopyChunk(part, destination);
      crc = Crc32c(part, crc);
      chunk = chunk.subspan(part.size());
    }
  });
  return crc;
}

void Outgoing::AddHeader(uint32_t tag, uint32_t value) {
  uint8_t bytes[6] = {static_cast<uint8_t>(tag)};
  pending_.append(reinterpret_cast<char*>(bytes),
                  CodedOutputStream::WriteVarint32ToArray(value, bytes + 1) - bytes);
}

void Outgoing::FlushPending() {
  if (!pending_.empty()) slices_.emplace_back(pending_);
  pending_.clear();
}

void Outgoing::AddStripe(std::span<const Shard> shards, const std::string& fields,
                         const std::shared_ptr<const void>& owner) {
  using Owner = std::shared_ptr<const void>;
  if (IsWrapped(nesting_)) {
    size_t size = fields.size();
    for (const Shard& shard : shards)
      size += GetHeaderBytes(GetShardBytes(shard)) + GetShardBytes(shard);
    AddHeader(kNestedTag, size);
  }
  for (const Shard& shard : shards) {
    AddHeader(kNestedTag, GetShardBytes(shard));
    AddHeader(kIndexTag, shard.index);
    if (shard.crc32c) {
      uint8_t bytes[kCrcFieldBytes] = {kCrcTag};
      pending_.append(
          reinterpret_cast<char*>(bytes),
          CodedOutputStream::WriteLittleEndian32ToArray(*shard.crc32c, bytes + 1) - bytes);
    }
    if (shard.data.empty()) continue;
    AddHeader(kDataTag, shard.data.size());
    if (shard.data.size() < kMinSliceBytes) {
      pending_.append(reinterpret_cast<const char*>(shard.data.data()), shard.data.size());
      continue;
    }
    FlushPending();
    slices_.emplace_back(
        const_cast<uint8_t*>(shard.data.data()), shard.data.size(),
        [](void* reference) { delete static_cast<Owner*>(reference); }, new Owner(owner));
  }
  pending_ += fields;
}

grpc::ByteBuffer Outgoing::Finish(const std::string& wrapper_fields) {
  pending_ += wrapper_fields;
  FlushPending();
  grpc::ByteBuffer buffer(slices_.data(), slices_.size());
  slices_.clear();
  return buffer;
}

}  // namespace parityd::wire
