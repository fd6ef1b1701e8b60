#include "tests/support/stripes.h"

#include <openssl/sha.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "engine/devices/reference_device.h"

namespace parityd::testing {

void FillSeeded(std::span<uint8_t> bytes, uint64_t state) {
  for (size_t offset = 0; offset < bytes.size(); offset += 8) {
    state += 0x9E3779B97F4A7C15;
    uint64_t z = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    z ^= z >> 31;
    std::memcpy(&bytes[offset], &z, std::min<size_t>(8, bytes.size() - offset));
  }
}

Shards MakeSeededShards(size_t count, size_t bytes, uint64_t seed) {
  Shards shards(count, Shard(bytes));
  for (size_t i = 0; i < count; ++i) FillSeeded(shards[i], seed * 65536 + i);
  return shards;
}

std::string TestVector::Name() const {
  return absl::StrFormat("%s %d+%d x %d", code.name, code.k, code.m, shard_bytes);
}

std::vector<TestVector> LoadTestVectors() {
  std::ifstream file("tests/data/vectors.tsv");
  std::string ignored;
  std::getline(file, ignored);
  std::vector<TestVector> vectors;
  for (TestVector v;
       file >> v.code.name >> v.code.k >> v.code.m >> v.shard_bytes >> v.seed >> v.parity_sha256;
       std::getline(file, ignored)) {
    vectors.push_back(v);
  }
  return vectors;
}

std::string ComputeSha256(const Shards& shards) {
  Shard joined;
  for (const Shard& shard : shards) joined.append_range(shard);
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  SHA256(joined.data(), joined.size(), reinterpret_cast<uint8_t*>(digest.data()));
  return absl::BytesToHexString(digest);
}

Shards MakeReferenceStripe(const CodeSpec& code, size_t shard_bytes, uint64_t seed) {
  const Matrix generator = CheckCode(code).value()->make_generator(code);
  const ShardPlan shard_plan{.plan = {.field = generator.field,
                                      .input_count = code.k,
                                      .output_count = code.m,
                                      .steps = {{.target = code.k, .matrix = generator}}},
                             .input_indexes = MakeIndexRange(0, code.k)};
  Shards stripe = MakeSeededShards(code.k, shard_bytes, seed);
  BoundPlan work(shard_plan, stripe);
  Tile tile = work.MakeFullTile();
  ReferenceDevice().Run({&tile, 1}).value();
  stripe.append_range(work.outputs);
  return stripe;
}

CodeSpec ChooseRandomCode(std::mt19937_64& random, uint32_t max_shard_count) {
  const CodeFamily& family = *GetAllCodes()[random() % GetAllCodes().size()];
  CodeSpec code{family.name};
  do {
    code.k = 1 + random() % (1 + random() % max_shard_count);
    code.m = 1 + random() % (1 + random() % max_shard_count);
  } while (!family.is_valid_shape(code.k, code.m));
  if (family.parameter == CodeFamily::Parameter::kExponents && random() % 2 == 0) {
    code.exponents = SampleIndexes(random, random() % 2 == 0 ? 65535 : 2 * code.m, code.m);
  }
  if (family.parameter == CodeFamily::Parameter::kMatrix) {
    code.matrix.resize(size_t{code.k} * code.m);
    for (uint32_t& entry : code.matrix) {
      entry = random() % 8 == 0 ? 0 : random() & family.field().order();
    }
  }
  return code;
}

size_t ChooseRandomShardBytes(std::mt19937_64& random, const CodeSpec& code, size_t max_bytes) {
  const size_t multiple = CheckCode(code).value()->shard_bytes_multiple;
  return (random() % (1 + random() % max_bytes) / multiple + 1) * multiple;
}

Indexes SampleIndexes(std::mt19937_64& random, size_t size, size_t count) {
  Indexes indexes = MakeIndexRange(0, size);
  for (size_t i = 0; i < count; ++i) std::swap(indexes[i], indexes[i + random() % (size - i)]);
  indexes.resize(count);
  return indexes;
}

Indexes GetComplement(size_t size, const Indexes& indexes) {
  std::vector<bool> excluded(size);
  for (const uint32_t index : indexes) excluded[index] = true;
  Indexes complement = MakeIndexRange(0, size);
  std::erase_if(complement, [&](uint32_t index) { return excluded[index]; });
  return complement;
}

Shards SelectShards(const Shards& stripe, const Indexes& indexes) {
  Shards selected;
  for (const uint32_t index : indexes) selected.push_back(stripe[index]);
  return selected;
}

BoundPlan::BoundPlan(const ShardPlan& shard_plan, const Shards& stripe)
    : plan(&shard_plan.plan),
      shard_bytes(stripe[0].size()),
      outputs(shard_plan.plan.output_count, Shard(shard_bytes, 0xA5)) {
  for (const uint32_t index : shard_plan.input_indexes)
    input_pointers.push_back(stripe[index].data());
  for (Shard& output : outputs) output_pointers.push_back(output.data());
}

}  // namespace parityd::testing
