// The main function of a program that times an in-process coding library for run_table.py:
//
//   PROGRAM --data=K --parity=M --shard-size=BYTES --threads=N --seconds=S --ops=OP,...
//   [--blocking]
//
// It prints one JSON object: "library", and for each supported operation the median GB/s of source
// data of the fastest variant. The operations are encode, reconstruct (a new erasure pattern for
// each stripe), reconstruct-batch (one for each 256 stripes) and locate (one corrupt shard).
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace parityd::testing {

struct CodecShape {
  uint32_t k = 10;
  uint32_t m = 4;
  size_t shard_bytes = 1 << 20;
  uint32_t thread_count = 1;
};

// min(k, m) lost data shards, and the k shards to read. Both lists are ascending.
struct CodecErasures {
  std::vector<uint32_t> lost;
  std::vector<uint32_t> inputs;
};

// Codes stripes in place for one calling thread. `shards` has k + m entries. Errors are exceptions.
class Codec {
 public:
  virtual ~Codec() = default;
  virtual void Encode(std::span<uint8_t*> shards) = 0;
  // Prepares for the Reconstruct calls that follow. It is inside the timing.
  virtual void SetErasures(const CodecErasures& erasures) = 0;
  virtual void Reconstruct(std::span<uint8_t*> shards) = 0;
  // Finds and corrects a corrupt shard. Called only if CodecLibrary::can_locate.
  virtual void Correct(std::span<uint8_t*> /*shards*/) {}
};

// One way to use a library. All of its variants must produce the same parity.
struct CodecVariant {
  std::function<std::unique_ptr<Codec>()> create;
  // If true, one caller uses `thread_count` threads. Otherwise each thread codes its own stripes.
  bool has_thread_pool = false;
};

struct CodecLibrary {
  std::string name;
  std::vector<CodecVariant> variants;  // Empty if the library does not support the shape.
  bool can_locate = false;
};

int RunCodecBenchmark(int argc, char** argv, CodecLibrary (*get_library)(const CodecShape&));

}  // namespace parityd::testing
