#pragma once

#include <algorithm>
#include <cstdlib>

#include "tests/support/stripes.h"
#include "tests/support/test_daemon.h"

namespace parityd::testing {

// The devices to test on, as --devices takes them.
inline DeviceSetOptions GetTestedDevices() {
  const char* devices = std::getenv("PARITYD_TEST_DEVICES");
  return {.devices = devices != nullptr ? devices : "cpu"};
}

// A stripe in private or shared memory, and its expected contents.
class TestStripe {
 public:
  TestStripe(Client& client, bool shared, const CodeSpec& spec, size_t bytes, uint64_t seed = 1)
      : code{spec.name, spec.k, spec.m, spec.exponents, spec.matrix},
        expected(MakeReferenceStripe(spec, bytes, seed)) {
    // Two regions, so that a request names more than one.
    for (const auto& [first, count] : {std::pair(0U, spec.k), std::pair(spec.k, spec.m)}) {
      const MutableBytes memory =
          shared ? shared_.emplace_back(client.AllocateShared(count * bytes).value())->bytes()
                 : private_.emplace_back(count * bytes);
      for (uint32_t i = 0; i < count; ++i) {
        std::ranges::copy(expected[first + i],
                          shards.emplace_back(memory.subspan(i * bytes, bytes)).begin());
      }
    }
  }

  std::vector<InputShard> GetInputs(const Indexes& indexes) const {
    std::vector<InputShard> given;
    for (const uint32_t index : indexes) given.push_back({index, shards[index]});
    return given;
  }
  std::vector<InputShard> GetAllInputs() const {
    return GetInputs(MakeIndexRange(0, shards.size()));
  }
  std::vector<OutputShard> EraseShards(const Indexes& indexes) const {
    std::vector<OutputShard> lost;
    for (const uint32_t index : indexes) {
      std::ranges::fill(lost.emplace_back(OutputShard{index, shards[index]}).bytes, 0x5A);
    }
    return lost;
  }
  EncodeStripe EraseParity() const {
    EraseShards(MakeIndexRange(code.data_shards, code.parity_shards));
    return {{shards.begin(), shards.begin() + code.data_shards},
            {shards.begin() + code.data_shards, shards.end()}};
  }
  bool IsIntact() const { return std::ranges::equal(shards, expected, std::ranges::equal); }

  const Code code;
  const Shards expected;
  std::vector<MutableBytes> shards;

 private:
  std::vector<std::unique_ptr<SharedBuffer>> shared_;
  Shards private_;
};

// Several tiles over gRPC, with a short last block.
inline const CodeSpec kTiled{"rs-simd16", 5, 5};
inline constexpr size_t kTiledBytes = 2'000'002;

}  // namespace parityd::testing
