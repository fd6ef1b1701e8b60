#include "tests/bench/codec_benchmark.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <atomic>
#include <cstring>
#include <iterator>
#include <numeric>
#include <random>

#include "absl/strings/str_format.h"
#include "common/arithmetic.h"
#include "tests/bench/measure.h"

namespace parityd::testing {
namespace {

using Codecs = std::vector<std::unique_ptr<Codec>>;

constexpr size_t kMinWorkingSetBytes = 512 * kMiB;  // More than the caches hold.
constexpr size_t kStripesPerBatch = 256;
constexpr size_t kRoundCount = 3;

// Seeded stripes in one allocation. Of n threads, thread i uses stripes i, i + n, and so on.
class StripeSet {
 public:
  explicit StripeSet(const CodecShape& shape)
      : shape_(shape),
        stripe_words_(((size_t{shape.k} + shape.m) * shape.shard_bytes + 63) / 64 * 8),
        stripe_count_(
            std::max<size_t>(shape.thread_count, kMinWorkingSetBytes / 8 / stripe_words_)),
        words_(static_cast<uint64_t*>(std::aligned_alloc(64, stripe_count_ * stripe_words_ * 8))) {
    if (words_ == nullptr) Fail("out of memory");
    std::vector<uint32_t> data(shape.k);
    std::vector<uint32_t> parity(shape.m);
    std::iota(data.begin(), data.end(), 0);
    std::iota(parity.begin(), parity.end(), shape.k);
    std::mt19937_64 random(1);
    patterns_.resize(std::clamp<size_t>(kMiB / (shape.k + shape.m), 16, 1024));
    for (auto& [lost, inputs] : patterns_) {
      std::ranges::sample(data, std::back_inserter(lost), shape.m, random);
      std::ranges::set_difference(data, lost, std::back_inserter(inputs));
      std::ranges::sample(parity, std::back_inserter(inputs), std::ssize(lost), random);
    }
  }

  // Fills and encodes every stripe.
  void Initialize(const CodecVariant& variant) {
    ForEachThread([&](size_t thread) {
      const std::unique_ptr<Codec> codec = variant.create();
      std::vector<uint8_t*> shards;
      for (size_t stripe = thread; stripe < stripe_count_; stripe += shape_.thread_count) {
        const std::span<uint64_t> words = GetWords(stripe);
        for (size_t i = 0; i < words.size(); ++i) words[i] = MakeWord(stripe, i);
        codec->Encode(GetShards(stripe, shards));
      }
    });
  }

  // Returns the GB/s of `op` with one calling thread for each codec. The threads' own rates are
  // added, so waiting for the last thread does not count.
  double MeasureRound(const Codecs& codecs, const std::string& op, double seconds) {
    const size_t stripes_per_pattern = op == "reconstruct-batch" ? kStripesPerBatch : 1;
    const bool is_encode = op == "encode";
    const bool is_locate = op == "locate";
    std::atomic<double> stripes_per_second = 0;
    RunOnThreads(codecs.size(), [&](size_t thread) {
      Codec& codec = *codecs[thread];
      std::vector<uint8_t*> shards;
      std::minstd_rand random(std::random_device{}());
      const size_t own_count = stripe_count_ / codecs.size();
      const size_t first = random();
      const CodecErasures* erasures = nullptr;
      size_t count = 0;
      const double start = ReadClock();
      do {
        GetShards((first + count) % own_count * codecs.size() + thread, shards);
        // Each operation first has its outputs corrupted, so that VerifyData detects a no-op.
        if (is_encode) {
          for (uint8_t* shard : std::span(shards).last(shape_.m)) ++*shard;
          codec.Encode(shards);
        } else if (is_locate) {
          std::memset(shards[random() % shape_.k], 0, shape_.shard_bytes);
          codec.Correct(shards);
        } else {
          if (count % stripes_per_pattern == 0) {
            erasures = &patterns_[random() % patterns_.size()];
            codec.SetErasures(*erasures);
          }
          for (const uint32_t index : erasures->lost) ++*shards[index];
          codec.Reconstruct(shards);
        }
        ++count;
      } while (ReadClock() < start + seconds);
      stripes_per_second += static_cast<double>(count) / (ReadClock() - start);
    });
    return 1e-9 * stripes_per_second * static_cast<double>(shape_.k * shape_.shard_bytes);
  }

  // Wrong parity is detected too, if a reconstruction has used it.
  void VerifyData() {
    const size_t data_bytes = shape_.k * shape_.shard_bytes;
    ForEachThread([&](size_t thread) {
      for (size_t stripe = thread; stripe < stripe_count_; stripe += shape_.thread_count) {
        const std::span<uint64_t> words = GetWords(stripe);
        for (size_t i = 0; i < data_bytes / 8; ++i) {
          if (words[i] != MakeWord(stripe, i))
            Fail(absl::StrFormat("wrong data in stripe %d", stripe));
        }
      }
    });
  }

 private:
  struct Deleter {
    void operator()(uint64_t* words) const { std::free(words); }
  };

  // Cheap to recompute, and no library's speed depends on the data.
  uint64_t MakeWord(size_t stripe, size_t index) const {
    const uint64_t product = (stripe * stripe_words_ + index + 1) * 0x9E3779B97F4A7C15;
    return product ^ product >> 29;
  }

  std::span<uint64_t> GetWords(size_t stripe) {
    return {words_.get() + stripe * stripe_words_, stripe_words_};
  }

  std::span<uint8_t*> GetShards(size_t stripe, std::vector<uint8_t*>& shards) {
    auto* start = reinterpret_cast<uint8_t*>(GetWords(stripe).data());
    shards.resize(shape_.k + shape_.m);
    for (size_t i = 0; i < shards.size(); ++i) shards[i] = start + i * shape_.shard_bytes;
    return shards;
  }

  void ForEachThread(const std::function<void(size_t)>& body) const {
    RunOnThreads(shape_.thread_count, body);
  }

  const CodecShape shape_;
  const size_t stripe_words_;
  const size_t stripe_count_;
  const std::unique_ptr<uint64_t, Deleter> words_;
  std::vector<CodecErasures> patterns_;
};

}  // namespace

int RunCodecBenchmark(int argc, char** argv, CodecLibrary (*get_library)(const CodecShape&)) try {
  CLI::App app("Times a coding library in process, and verifies its results.");
  CodecShape shape;
  double seconds = 1;
  std::vector<std::string> ops = {"encode", "reconstruct"};
  bool blocking = false;
  app.option_defaults()->always_capture_default();
  app.add_option("--data", shape.k, "Data shards")->check(CLI::PositiveNumber);
  app.add_option("--parity", shape.m, "Parity shards")->check(CLI::PositiveNumber);
  app.add_option("--shard-size", shape.shard_bytes, "Shard bytes")->check(CLI::PositiveNumber);
  app.add_option("--threads", shape.thread_count, "Thread count")->check(CLI::PositiveNumber);
  app.add_option("--seconds", seconds, "Duration for each operation and variant");
  app.add_option("--ops", ops, "Operations")
      ->delimiter(',')
      ->check(CLI::IsMember({"encode", "reconstruct", "reconstruct-batch", "locate"}));
  app.add_flag("--blocking", blocking, "Make one call at a time");
  CLI11_PARSE(app, argc, argv);

  const CodecLibrary library = get_library(shape);
  if (!library.can_locate) std::erase(ops, "locate");
  std::string json = absl::StrFormat(R"({"library":"%s")", library.name);
  if (!library.variants.empty() && !ops.empty()) {
    StripeSet stripes(shape);
    stripes.Initialize(library.variants[0]);
    std::vector<double> best_rates(ops.size());
    for (const CodecVariant& variant : library.variants) {
      Codecs codecs(blocking || variant.has_thread_pool ? 1 : shape.thread_count);
      std::ranges::generate(codecs, variant.create);
      for (size_t i = 0; i < ops.size(); ++i) {
        std::vector<double> rates(kRoundCount);
        for (double& rate : rates)
          rate = stripes.MeasureRound(codecs, ops[i], seconds / kRoundCount);
        best_rates[i] = std::max(best_rates[i], GetMedian(rates));
      }
    }
    stripes.VerifyData();
    for (size_t i = 0; i < ops.size(); ++i) {
      absl::StrAppendFormat(&json, R"(,"%s":%.4g)", ops[i], best_rates[i]);
    }
  }
  absl::PrintF("%s}\n", json);
  return 0;
} catch (const std::exception& error) {
  Fail(error.what());
}

}  // namespace parityd::testing
