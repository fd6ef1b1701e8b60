#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>

#include "client/library/default_address.h"
#include "tests/support/test_daemon.h"

namespace parityd::testing {
namespace {

using internal::ConnectToDefaultAddress;
using ::testing::AllOf;
using ::testing::HasSubstr;

TEST(AddressTest, ConnectErrorContainsAddress) {
  const TemporaryDirectory directory;
  const absl::Status status =
      Client::Connect({.address = "unix:" + directory.path() + "/none"}).status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(status.ToString(), HasSubstr(directory.path()));
}

TEST(AddressTest, ListAcceptsOnlyHostAndPort) {
  for (const char* list : {"127.0.0.1:1,", "127.0.0.1:1,localhost", "127.0.0.1:1,unix:a"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Client::Connect({.address = list}).status())) << list;
  }
}

TEST(AddressTest, DefaultPrefersSocketAndFallsBack) {
  const TestDaemon preferred;
  const TestDaemon fallback;
  const TemporaryDirectory directory;
  std::ofstream(directory.path() + "/stale") << "not a socket";
  const std::string stale = "unix:" + directory.path() + "/stale";
  const std::string absent = "unix:" + directory.path() + "/absent";
  const auto select_address = [&](const std::string& socket_address) {
    return ConnectToDefaultAddress({}, socket_address, fallback.address()).value()->address();
  };
  EXPECT_EQ(select_address(preferred.address()), preferred.address());
  EXPECT_EQ(select_address(stale), fallback.address());
  EXPECT_EQ(select_address(absent), fallback.address());
  EXPECT_THAT(ConnectToDefaultAddress({}, stale, absent).status().ToString(),
              AllOf(HasSubstr("UNAVAILABLE"), HasSubstr("/stale"), HasSubstr("/absent")));
}

}  // namespace
}  // namespace parityd::testing
