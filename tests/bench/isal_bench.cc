// Times ISA-L's Cauchy code. See codec_benchmark.h.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tests/bench/codec_benchmark.h"
#include "tests/peers/peer.h"

namespace parityd::testing {
namespace {

// ISA-L reads the inputs once for every 6 outputs, so narrow strips keep them in the cache.
class IsalCodec : public Codec {
 public:
  IsalCodec(const CodecShape& shape, size_t strip_bytes)
      : shard_bytes_(shape.shard_bytes),
        strip_bytes_(strip_bytes),
        generator_(GetIsalPeer().generator(shape.k, shape.m)),
        encoder_(GetIsalPeer().product(shape.k, generator_)) {}

  void Encode(std::span<uint8_t*> shards) override {
    strip_.assign(shards.begin(), shards.end());
    MultiplyStrips(encoder_);
  }

  void SetErasures(const CodecErasures& erasures) override {
    erasures_ = &erasures;
    decoder_ = GetIsalPeer().MakeDecoder(generator_, erasures.inputs, erasures.lost);
  }

  void Reconstruct(std::span<uint8_t*> shards) override {
    strip_.clear();
    for (const uint32_t index : erasures_->inputs) strip_.push_back(shards[index]);
    for (const uint32_t index : erasures_->lost) strip_.push_back(shards[index]);
    MultiplyStrips(decoder_);
  }

 private:
  void MultiplyStrips(const Product& product) {
    for (size_t remaining = shard_bytes_; remaining > 0;) {
      const size_t bytes = std::min(strip_bytes_, remaining);
      product(strip_, bytes);
      for (uint8_t*& shard : strip_) shard += bytes;
      remaining -= bytes;
    }
  }

  const size_t shard_bytes_;
  const size_t strip_bytes_;
  const Entries generator_;
  const Product encoder_;
  Product decoder_;
  const CodecErasures* erasures_ = nullptr;
  std::vector<uint8_t*> strip_;
};

CodecLibrary GetIsalLibrary(const CodecShape& shape) {
  CodecLibrary library{absl::StrCat(GetIsalPeer().name, " ", GetIsalPeer().version)};
  if (shape.k + shape.m > 256) return library;
  constexpr size_t kStripBytes = 2048;
  library.variants.push_back(
      {[=] { return std::make_unique<IsalCodec>(shape, shape.shard_bytes); }});
  if (shape.shard_bytes > kStripBytes) {
    library.variants.push_back({[=] { return std::make_unique<IsalCodec>(shape, kStripBytes); }});
  }
  return library;
}

}  // namespace
}  // namespace parityd::testing

int main(int argc, char** argv) {
  return parityd::testing::RunCodecBenchmark(argc, argv, parityd::testing::GetIsalLibrary);
}
