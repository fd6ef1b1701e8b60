// Compares the shard parser with the generated classes, on encodings that no serializer emits.
#include "common/rpc/wire.h"

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/escaping.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::testing {
namespace {

using wire::Incoming;
using wire::Nesting;

enum WireType { kVarint, kFixed64, kDelimited, kStartGroup, kEndGroup, kFixed32 };

std::string EncodeVarint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string EncodeTag(uint64_t number, WireType type) { return EncodeVarint(number << 3 | type); }

std::string EncodeField(uint64_t number, const std::string& payload) {
  return EncodeTag(number, kDelimited) + EncodeVarint(payload.size()) + payload;
}

std::string EncodeGroup(uint64_t number, const std::string& fields) {
  return EncodeTag(number, kStartGroup) + fields + EncodeTag(number, kEndGroup);
}

// Random fields of every wire type. Field 1 nests for `depth` levels, down to a Shard.
std::string GenerateFields(std::mt19937& random, int depth) {
  std::string bytes;
  for (uint32_t count = random() % 5; count > 0; --count) {
    const uint32_t number = 1 + random() % 3;
    switch (random() % 7) {
      case 0:
        bytes += EncodeTag(number, kVarint) + EncodeVarint(random() % 300);
        break;
      case 1:
        bytes += EncodeTag(number, kFixed32) + std::string(4, static_cast<char>(random()));
        break;
      case 2:
        bytes += EncodeTag(1000, kFixed64) + std::string(8, static_cast<char>(random()));
        break;
      case 3:
        bytes += EncodeGroup(number, random() % 2 == 0 ? "" : GenerateFields(random, 0));
        break;
      case 4:
        // A Shard's data, or a Code that sets one of its integer fields.
        bytes += EncodeField(2, random() % 4 == 0 ? "" : EncodeTag(number + 1, kVarint) + "\x07");
        break;
      default:
        if (depth > 0) bytes += EncodeField(1, GenerateFields(random, depth - 1));
    }
  }
  return bytes;
}

void CopyShard(const Incoming& message, const Incoming::Shard& source, v1::Shard& target) {
  if (source.index) target.set_index(*source.index);
  if (source.crc32c) target.set_crc32c(*source.crc32c);
  target.mutable_data()->resize(source.data.size);
  message.Copy(source.data, reinterpret_cast<uint8_t*>(target.mutable_data()->data()));
}

bool ConvertStripe(const Incoming& message, size_t index, v1::EncodeRequest& request) {
  if (!request.ParseFromString(message.stripes[index].fields)) return false;
  for (const auto& shard : message.stripes[index].shards) {
    CopyShard(message, shard, *request.add_shards());
  }
  return true;
}

bool ConvertMessage(const Incoming& message, v1::EncodeRequest& request) {
  return ConvertStripe(message, 0, request);
}

bool ConvertMessage(const Incoming& message, v1::CodeStridedRequest& request) {
  const auto& [shards, fields] = message.stripes[0];
  if (shards.size() > 1 || !request.ParseFromString(fields)) return false;
  if (!shards.empty()) CopyShard(message, shards[0], *request.mutable_packed());
  return true;
}

bool ConvertMessage(const Incoming& message, v1::EncodeStreamRequest& request) {
  if (message.stripes.size() > 1 || !request.ParseFromString(message.wrapper_fields)) return false;
  return message.stripes.empty() || ConvertStripe(message, 0, *request.mutable_tile());
}

bool ConvertMessage(const Incoming& message, v1::EncodeBatchRequest& request) {
  for (size_t i = 0; i < message.stripes.size(); ++i) {
    if (!ConvertStripe(message, i, *request.add_stripes())) return false;
  }
  return true;
}

// Expects both parsers to reject `bytes`, or to yield the same message. Returns whether it is
// valid.
template <typename Message>
bool CompareParsers(const std::string& bytes, Nesting nesting) {
  SCOPED_TRACE(absl::BytesToHexString(bytes));
  Message expected;
  const bool is_valid = expected.ParseFromString(bytes);

  const size_t half = bytes.size() / 2;
  const grpc::Slice slices[] = {grpc::Slice(bytes.substr(0, half)),
                                grpc::Slice(bytes.substr(half))};
  grpc::ByteBuffer buffer(slices, 2);
  const auto message = Incoming::Parse(buffer, nesting);
  Message actual;
  EXPECT_EQ(message.ok() && ConvertMessage(*message, actual), is_valid);
  if (is_valid) {
    expected.DiscardUnknownFields();
    actual.DiscardUnknownFields();
    EXPECT_EQ(actual.SerializeAsString(), expected.SerializeAsString());
  }
  return is_valid;
}

template <typename Message>
void CompareOnRandomMessages(Nesting nesting, int depth) {
  std::mt19937 random(1);
  for (int i = 0; i < 2000 && !::testing::Test::HasFailure(); ++i) {
    std::string bytes = GenerateFields(random, depth);
    EXPECT_TRUE(CompareParsers<Message>(bytes, nesting));
    if (bytes.empty()) continue;
    CompareParsers<Message>(bytes.substr(0, random() % bytes.size()), nesting);
    char& byte = bytes[random() % bytes.size()];
    byte = static_cast<char>(byte ^ 1 << random() % 7);
    CompareParsers<Message>(bytes, nesting);
  }
}

TEST(WireParser, MatchesProtobufOnStripe) {
  CompareOnRandomMessages<v1::EncodeRequest>(Nesting::kBare, 1);
}

TEST(WireParser, MatchesProtobufOnBatch) {
  CompareOnRandomMessages<v1::EncodeBatchRequest>(Nesting::kWrapped, 2);
}

TEST(WireParser, MergesRepeatedTile) {
  CompareOnRandomMessages<v1::EncodeStreamRequest>(Nesting::kWrappedSingle, 2);
}

TEST(WireParser, MergesRepeatedPackedShard) {
  CompareOnRandomMessages<v1::CodeStridedRequest>(Nesting::kPacked, 1);
}

TEST(WireParser, HasProtobufsRecursionLimit) {
  std::string groups;
  for (int depth = 1; depth <= 101; ++depth) {
    groups = EncodeGroup(9, groups);
    EXPECT_EQ(CompareParsers<v1::EncodeRequest>(groups, Nesting::kBare), depth <= 100);
    EXPECT_EQ(CompareParsers<v1::EncodeBatchRequest>(EncodeField(1, EncodeField(1, groups)),
                                                     Nesting::kWrapped),
              depth <= 98);
  }
}

TEST(WireParser, RejectsUnbalancedGroups) {
  const std::string start = EncodeTag(9, kStartGroup);
  const std::string end = EncodeTag(9, kEndGroup);
  for (const std::string& bytes :
       {start, end, start + EncodeTag(8, kEndGroup), EncodeField(1, start) + end}) {
    EXPECT_FALSE(CompareParsers<v1::EncodeRequest>(bytes, Nesting::kBare));
  }
}

}  // namespace
}  // namespace parityd::testing
