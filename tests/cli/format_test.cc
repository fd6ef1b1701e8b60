#include <fcntl.h>
#include <gtest/gtest.h>

#include <cstring>
#include <string>
#include <vector>

#include "client/cli/formats/shard_set/content_hash.h"
#include "client/cli/formats/shard_set/footer.h"
#include "client/cli/formats/shard_set/shard_file.h"
#include "client/cli/formats/shard_set/shard_writer.h"
#include "common/crc32c.h"
#include "tests/cli/directory_fixture.h"

namespace parityd::cli {
namespace {

const Footer kFooter = {{"leopard16", 10, 4, 1000, 128}, {1, 2, 3}, 13};

// Overwrites a field and recomputes the checksum.
FooterBytes MakeFooterWithField(size_t offset, uint32_t value) {
  FooterBytes bytes = SerializeFooter(kFooter);
  std::memcpy(&bytes[offset], &value, sizeof value);
  const uint32_t checksum = Crc32c(Bytes(bytes).first(116));
  std::memcpy(&bytes[116], &checksum, sizeof checksum);
  return bytes;
}

TEST(Checksums, MatchPublishedTestVectors) {
  const std::vector<uint8_t> digits = {'1', '2', '3', '4', '5', '6', '7', '8', '9'};
  EXPECT_EQ(Crc32c(digits), 0xE3069283);
  EXPECT_EQ(FormatHex(Sha256::Compute({})),
            "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
}

TEST(Layout, BlockSizeFollowsTheShape) {
  const auto get_block_bytes = [](uint32_t k, uint32_t m) {
    return Layout{"", k, m}.block_bytes();
  };
  EXPECT_EQ(get_block_bytes(1, 1), 65536);
  EXPECT_EQ(get_block_bytes(500, 12), 65536);
  EXPECT_EQ(get_block_bytes(500, 13), 32768);
  EXPECT_EQ(get_block_bytes(1000, 100), 16384);
  EXPECT_EQ(get_block_bytes(32768, 32768), 512);
  EXPECT_EQ(get_block_bytes(32768, 65535), 256);
}

TEST(Layout, ShardsAreTheSmallestThatCoverTheFile) {
  EXPECT_EQ(ComputeShardBytes(0, 10, 64), 64);
  EXPECT_EQ(ComputeShardBytes(640, 10, 64), 64);
  EXPECT_EQ(ComputeShardBytes(641, 10, 64), 128);
  EXPECT_EQ(ComputeShardBytes((1ULL << 40) + 1, 2, 1), (1ULL << 39) + 1);
}

TEST(Layout, OffsetsExceed32Bits) {
  const Layout layout = {"leopard16", 3, 1, (1ULL << 34) + 5, 1ULL << 33};
  EXPECT_EQ(layout.shard_file_bytes(), (1ULL << 33) + (1 << 19) + 128);
  EXPECT_EQ(layout.MapToFile(1, {1ULL << 32, 64}).offset, 3ULL << 32);
  EXPECT_EQ(layout.MapToFile(2, {0, 64}).bytes, 5);
  EXPECT_EQ(layout.MapToFile(2, {64, 64}).bytes, 0);
}

TEST(Footer, RoundTrips) { EXPECT_EQ(ParseFooter(SerializeFooter(kFooter)).value(), kFooter); }

TEST(Footer, EveryFlippedBitIsDamage) {
  for (size_t bit = 0; bit < 8 * kFooterBytes; ++bit) {
    FooterBytes bytes = SerializeFooter(kFooter);
    bytes[bit / 8] ^= 1 << (bit % 8);
    EXPECT_EQ(ParseFooter(bytes).status().code(),
              bit / 8 < 120 ? absl::StatusCode::kDataLoss : absl::StatusCode::kNotFound)
        << bit;
  }
}

TEST(Footer, RecoversFromOneFlippedBitButNotTwo) {
  for (size_t bit = 0; bit < 8 * kFooterBytes; ++bit) {
    FooterBytes bytes = SerializeFooter(kFooter);
    bytes[bit / 8] ^= 1 << (bit % 8);
    EXPECT_EQ(RecoverFooter(bytes), kFooter) << bit;
    if (bit / 8 >= 119) continue;
    bytes[119] ^= 1;
    EXPECT_EQ(RecoverFooter(bytes), std::nullopt) << bit;
  }
}

TEST(Footer, InvalidFieldsAreDamage) {
  for (size_t offset = 0; offset < 112; offset += 4) {
    EXPECT_TRUE(absl::IsDataLoss(ParseFooter(MakeFooterWithField(offset, ~0U)).status())) << offset;
  }
  for (const size_t offset : {32, 72, 80, 84, 88}) {
    EXPECT_TRUE(absl::IsDataLoss(ParseFooter(MakeFooterWithField(offset, 0)).status())) << offset;
  }
  EXPECT_TRUE(absl::IsDataLoss(ParseFooter(MakeFooterWithField(92, 14)).status()));
  EXPECT_EQ(ParseFooter(MakeFooterWithField(92, 5)).value().index, 5);
}

TEST(Footer, AnotherVersionIsNotDamage) {
  EXPECT_TRUE(absl::IsUnimplemented(ParseFooter(MakeFooterWithField(112, 2)).status()));
}

TEST(ContentHasher, DependsOnColumnIndexNotInsertionOrder) {
  const auto compute_hash = [](const std::vector<std::pair<uint64_t, uint8_t>>& columns) {
    ContentHasher hasher;
    for (const auto& [column, byte] : columns) hasher.AddColumn(column, std::vector{Digest{byte}});
    return hasher.Finish(100);
  };
  EXPECT_EQ(compute_hash({{0, 7}, {1, 8}, {2, 9}}), compute_hash({{2, 9}, {0, 7}, {1, 8}}));
  EXPECT_NE(compute_hash({{0, 7}, {1, 8}, {2, 9}}), compute_hash({{0, 7}, {1, 9}, {2, 8}}));
}

using ShardFile = DirectoryFixture;

// The example of docs/shard-format.md. Stored shards depend on it: never change these bytes.
TEST_F(ShardFile, MatchesGoldenBytes) {
  const Layout layout = {"isal-cauchy8", 2, 1, 5, 3};
  std::vector<uint8_t> memory = {'a', 'b', 'c', 'd', 'e', 0};
  const Window window = {memory.data(), 3, layout.block_bytes(), {0, 3}};
  ContentHasher hasher;
  hasher.AddColumn(0,
                   std::vector{Sha256::Compute(window.shard(0)), Sha256::Compute(window.shard(1))});
  ThreadPool pool;
  const ShardWriter writer =
      ShardWriter::Create(pool, {directory_, layout, {{1, "00001.shard"}}}).value();
  ASSERT_TRUE(writer.WriteWindow(window).ok());
  ASSERT_TRUE(writer.Finish(hasher.Finish(layout.file_bytes)).ok());

  std::string hex;
  const File file = File::Open(directory_ / "00001.shard", O_RDONLY).value();
  ASSERT_TRUE(file.ReadInChunks([&](Bytes chunk) { hex += FormatHex(chunk); }).ok());
  EXPECT_EQ(hex,
            "646500"
            "00a02f05"
            "f306cc6b1d72cbb5d12c9f22556a51a4adeba76b757e5c6a5e805a521f4bf521"
            "6973616c2d636175636879380000000000000000000000000000000000000000"
            "0500000000000000"
            "0300000000000000"
            "02000000"
            "01000000"
            "00000100"
            "01000000"
            "6f7f64a4bb9b0066b1fb5a2c89888bed"
            "01000000"
            "6592e81b"
            "5052545953485244");
  EXPECT_EQ(ExamineShardFile(directory_ / "00001.shard").value().footer.value().layout, layout);
}

TEST(ShardName, OnlyCanonicalFormsHaveAnIndex) {
  EXPECT_EQ(ParseShardName("00012.shard"), 12);
  EXPECT_EQ(ParseShardName("00012.1.shard"), 12);
  for (const char* name : {"", "12.shard", "+0012.shard", "00012.0.shard", "00012.shard.bak"}) {
    EXPECT_EQ(ParseShardName(name), std::nullopt) << name;
  }
}

}  // namespace
}  // namespace parityd::cli
