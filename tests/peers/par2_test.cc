// Compares the par2 code with the recovery slices that par2cmdline writes.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string_view>

#include "absl/strings/str_format.h"
#include "tests/peers/peer_fixture.h"

namespace parityd::testing {
namespace {

using namespace std::string_view_literals;

struct Par2Case {
  uint32_t k;
  uint32_t m;
  size_t slice_bytes;
  uint32_t first_exponent = 0;
  size_t padding = 0;  // The bytes of the last slice that lie past the end of the file.
};

template <typename Number>
Number ReadNumber(std::string_view bytes, size_t offset) {
  Number number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof(number), offset);
  return number;
}

// A packet has its length at byte 8 and its type at 48. A recovery slice's body, from byte 64, is
// its exponent and then its bytes.
void ReadRecoverySlices(const std::filesystem::path& path, std::map<uint32_t, Shard>& slices) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  for (std::string_view remaining = bytes; remaining.starts_with("PAR2\0PKT"sv);) {
    const std::string_view packet = remaining.substr(0, ReadNumber<uint64_t>(remaining, 8));
    if (packet.substr(48).starts_with("PAR 2.0\0RecvSlic"sv)) {
      slices[ReadNumber<uint32_t>(packet, 64)].assign(packet.begin() + 68, packet.end());
    }
    remaining.remove_prefix(packet.size());
  }
}

// Returns the recovery slices in order of exponent.
Shards RunPar2Create(const Par2Case& test_case, const Shards& data) {
  const TemporaryDirectory directory;
  const std::string source = directory.path() + "/source";
  {
    std::ofstream file(source, std::ios::binary);
    for (const Shard& slice : data) {
      file.write(reinterpret_cast<const char*>(slice.data()), slice.size());
    }
  }
  std::filesystem::resize_file(source, test_case.k * test_case.slice_bytes - test_case.padding);
  const std::string command =
      absl::StrFormat("'%s' create -qq -t1 -n1 -s%d -c%d -f%d '%s' >/dev/null", PAR2_PROGRAM,
                      test_case.slice_bytes, test_case.m, test_case.first_exponent, source);
  // NOLINTNEXTLINE(bugprone-command-processor)
  EXPECT_EQ(std::system(command.c_str()), 0) << command;

  std::map<uint32_t, Shard> by_exponent;
  for (const auto& entry : std::filesystem::directory_iterator(directory.path())) {
    if (entry.path().extension() == ".par2") ReadRecoverySlices(entry.path(), by_exponent);
  }
  Shards slices;
  for (auto& [exponent, slice] : by_exponent) slices.push_back(std::move(slice));
  return slices;
}

class Par2Test : public PeerFixture {
 protected:
  void ExpectAgreement(const Par2Case& test_case) {
    SCOPED_TRACE(absl::StrFormat("%d+%d x %d from exponent %d", test_case.k, test_case.m,
                                 test_case.slice_bytes, test_case.first_exponent));
    Shards data = MakeSeededShards(test_case.k, test_case.slice_bytes, random_());
    std::fill_n(data.back().rbegin(), test_case.padding, 0);
    const Shards peer_parity = RunPar2Create(test_case, data);
    ASSERT_EQ(peer_parity.size(), test_case.m);

    Code code{"par2", test_case.k, test_case.m};
    if (test_case.first_exponent != 0)
      code.exponents = MakeIndexRange(test_case.first_exponent, test_case.m);
    EXPECT_EQ(EncodeWithDaemon(code, data), peer_parity);
    // With m > k the input exponents have gaps and may be singular; with this seed they are not.
    const DataLoss loss(test_case.k, test_case.m, random_);
    EXPECT_EQ(ReconstructWithDaemon(code, JoinShards(data, peer_parity), loss),
              SelectShards(data, loss.lost));
  }
};

TEST_F(Par2Test, ExponentsFromZero) {
  for (const Par2Case& test_case :
       {Par2Case{1, 1, 4}, {10, 4, 262148}, {1000, 100, 260}, {9, 40, 1028}}) {
    ExpectAgreement(test_case);
  }
}

TEST_F(Par2Test, NonZeroFirstExponent) {
  for (const Par2Case& test_case :
       {Par2Case{10, 4, 4096, 1}, {300, 30, 516, 1000}, {5, 12, 68, 32000}}) {
    ExpectAgreement(test_case);
  }
}

TEST_F(Par2Test, ShortLastSliceIsPaddedWithZeros) {
  ExpectAgreement({.k = 7, .m = 7, .slice_bytes = 1000, .padding = 333});
}

}  // namespace
}  // namespace parityd::testing
