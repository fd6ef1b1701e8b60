#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "client/c/arguments.h"
#include "client/c/errors.h"
#include "common/crc32c.h"
#include "parityd/parityd.h"
#include "tests/support/test_daemon.h"

namespace parityd::c {
namespace {

using ::testing::HasSubstr;

constexpr size_t kShardBytes = 4096;
constexpr parityd_code kCode{"leopard16", 3, 2};
using Shard = std::array<uint8_t, kShardBytes>;

// Three random data shards, and buffers for two parity shards and for reconstructed shards 0 and 2.
struct Stripe {
  explicit Stripe(uint32_t seed = 1) {
    std::mt19937 random(seed);
    for (int i = 0; i < 3; ++i) std::ranges::generate(shards[i], std::ref(random));
  }
  bool IsReconstructed() const { return shards[5] == shards[0] && shards[6] == shards[2]; }
  const uint8_t* GetShard(int index) const { return shards[index].data(); }

  std::array<Shard, 7> shards{};
  const uint8_t* data[3] = {GetShard(0), GetShard(1), GetShard(2)};
  uint8_t* parity[2] = {shards[3].data(), shards[4].data()};
  parityd_input given[4] = {{1, GetShard(1)}, {3, GetShard(3)}, {4, GetShard(4)}, {0, GetShard(0)}};
  parityd_output wanted[2] = {{0, shards[5].data()}, {2, shards[6].data()}};
  parityd_encode_stripe encode{kShardBytes, data, parity};
  parityd_reconstruct_stripe reconstruct{kShardBytes, given, 3, wanted, 2};
};

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::string address = daemon_.address();
    const parityd_client_options options{sizeof(options), address.c_str()};
    ASSERT_EQ(parityd_connect(&options, &client_, &error_), PARITYD_OK) << error_.message;
  }
  void TearDown() override { parityd_disconnect(client_); }

  void ExpectInvalid(parityd_status status, const char* message) {
    EXPECT_EQ(status, PARITYD_INVALID_ARGUMENT);
    EXPECT_EQ(error_.status, status);
    EXPECT_THAT(error_.message, HasSubstr(message));
  }

  testing::TestDaemon daemon_;
  parityd_client* client_ = nullptr;
  parityd_error error_{-1, "stale"};
  Stripe stripe_;
};

TEST_F(CApi, MatchesCppLibraryAndReconstructs) {
  const uint32_t exponents[] = {7, 2};
  const uint32_t matrix[] = {1, 2, 3, 4, 5, 7};
  const std::pair<parityd_code, Code> codes[] = {
      {kCode, {"leopard16", 3, 2}},
      {{"par2", 3, 2, exponents}, {"par2", 3, 2, {7, 2}}},
      {{"matrix8", 3, 2, nullptr, matrix}, {"matrix8", 3, 2, {}, {1, 2, 3, 4, 5, 7}}}};
  for (const auto& [code, cpp_code] : codes) {
    Stripe stripe;
    Stripe expected;
    auto& shards = expected.shards;
    ASSERT_TRUE(daemon_.Connect()
                    ->Encode(cpp_code, std::array<Bytes, 3>{shards[0], shards[1], shards[2]},
                             std::array<MutableBytes, 2>{shards[3], shards[4]})
                    .ok());
    ASSERT_EQ(parityd_encode(client_, &code, &stripe.encode, nullptr, &error_), PARITYD_OK);
    EXPECT_STREQ(error_.message, "");
    EXPECT_TRUE(stripe.shards == expected.shards) << code.name;
    ASSERT_EQ(parityd_reconstruct(client_, &code, &stripe.reconstruct, nullptr, nullptr),
              PARITYD_OK);
    EXPECT_TRUE(stripe.IsReconstructed()) << code.name;
  }
}

TEST_F(CApi, VerifySucceedsOnlyForConsistentShards) {
  ASSERT_EQ(parityd_encode(client_, &kCode, &stripe_.encode, nullptr, nullptr), PARITYD_OK);
  const auto verify = [&](size_t count) {
    return parityd_verify(client_, &kCode, kShardBytes, stripe_.given, count, nullptr, nullptr);
  };
  EXPECT_EQ(verify(4), PARITYD_OK);
  stripe_.shards[1][100] ^= 1;
  EXPECT_EQ(verify(4), PARITYD_DATA_LOSS);
  EXPECT_EQ(verify(3), PARITYD_FAILED_PRECONDITION);
}

TEST_F(CApi, BatchesReportEachStripe) {
  Stripe stripes[] = {Stripe(1), Stripe(2), Stripe(3)};
  parityd_error errors[3];
  const parityd_encode_stripe encodes[] = {stripes[0].encode, stripes[1].encode, stripes[2].encode};
  ASSERT_EQ(parityd_encode_batch(client_, &kCode, encodes, 3, nullptr, errors), PARITYD_OK);

  stripes[1].reconstruct.shard_bytes = 63;
  const parityd_reconstruct_stripe repairs[] = {stripes[0].reconstruct, stripes[1].reconstruct,
                                                stripes[2].reconstruct};
  EXPECT_EQ(parityd_reconstruct_batch(client_, &kCode, repairs, 3, nullptr, nullptr),
            PARITYD_INVALID_ARGUMENT);
  parityd_reconstruct_batch(client_, &kCode, repairs, 3, nullptr, errors);
  for (const int i : {0, 2})
    EXPECT_TRUE(errors[i].status == PARITYD_OK && stripes[i].IsReconstructed());
  EXPECT_THAT(errors[1].message, HasSubstr("63 bytes"));

  parityd_encode_batch(client_, nullptr, encodes, 3, nullptr, errors);
  for (const parityd_error& error : errors) EXPECT_EQ(error.status, PARITYD_INVALID_ARGUMENT);
  EXPECT_EQ(parityd_encode_batch(client_, &kCode, nullptr, 0, nullptr, nullptr), PARITYD_OK);
}

TEST_F(CApi, SharedBufferOutlivesClient) {
  parityd_buffer* buffer = nullptr;
  ASSERT_EQ(parityd_buffer_allocate(client_, sizeof(Stripe), &buffer, nullptr), PARITYD_OK);
  Stripe& stripe = *new (parityd_buffer_bytes(buffer)) Stripe;
  const parityd_call_options options{sizeof(options), UINT64_MAX, PARITYD_BACKGROUND, 1};
  EXPECT_EQ(parityd_encode(client_, &kCode, &stripe.encode, &options, nullptr), PARITYD_OK);
  EXPECT_EQ(parityd_reconstruct(client_, &kCode, &stripe.reconstruct, &options, nullptr),
            PARITYD_OK);
  parityd_disconnect(std::exchange(client_, nullptr));
  EXPECT_TRUE(stripe.IsReconstructed());
  parityd_buffer_free(buffer);
}

TEST_F(CApi, ChecksInputCrcsAndReturnsAllCrcs) {
  uint32_t input_crcs[3];
  for (int i = 0; i < 3; ++i) input_crcs[i] = Crc32c(stripe_.shards[i]);
  uint32_t crcs[5] = {};
  parityd_call_options options{
      .size = sizeof(options), .input_crcs = input_crcs, .caller_verifies_outputs = 1};
  const auto encode = [&] {
    return parityd_encode_batch(client_, &kCode, &stripe_.encode, 1, &options, &error_);
  };
  ExpectInvalid(encode(), "crcs is null");
  options.crcs = crcs;
  ASSERT_EQ(encode(), PARITYD_OK);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(crcs[i], Crc32c(stripe_.shards[i]));
  input_crcs[1] ^= 1;
  EXPECT_EQ(encode(), PARITYD_DATA_LOSS);
}

TEST_F(CApi, IgnoresBytesAfterOptionsOfFirstRelease) {
  const parityd_call_options options{.size = offsetof(parityd_call_options, input_crcs),
                                     .caller_verifies_outputs = 1};
  EXPECT_EQ(parityd_encode(client_, &kCode, &stripe_.encode, &options, nullptr), PARITYD_OK);
}

TEST_F(CApi, RejectsNullPointers) {
  const parityd_code code_without_name{nullptr, 3, 2};
  ExpectInvalid(parityd_encode(nullptr, &kCode, &stripe_.encode, nullptr, &error_), "client is");
  ExpectInvalid(parityd_encode(client_, &code_without_name, &stripe_.encode, nullptr, &error_),
                "code.name");
  ExpectInvalid(parityd_encode(client_, &kCode, nullptr, nullptr, &error_), "stripe is NULL");
  ExpectInvalid(parityd_verify(client_, &kCode, 64, nullptr, 4, nullptr, &error_), "given is NULL");
  ExpectInvalid(parityd_buffer_allocate(client_, 64, nullptr, &error_), "buffer is NULL");
  stripe_.parity[1] = nullptr;
  ExpectInvalid(parityd_encode(client_, &kCode, &stripe_.encode, nullptr, &error_), "parity[i]");
  EXPECT_EQ(parityd_buffer_bytes(nullptr), nullptr);
}

TEST_F(CApi, AcceptsUnknownOptionsOnlyIfZero) {
  struct {
    parityd_call_options known;
    uint64_t added;
  } later{{sizeof(later)}};
  const auto encode = [&] {
    return parityd_encode(client_, &kCode, &stripe_.encode, &later.known, &error_);
  };
  EXPECT_EQ(encode(), PARITYD_OK);
  later.added = 1;
  ExpectInvalid(encode(), "options sets a field");
  later.known.size = 0;
  ExpectInvalid(encode(), "options.size is 0");
  later.known = {.size = sizeof(later.known), .priority = 2};
  ExpectInvalid(encode(), "priority is 2");
}

TEST_F(CApi, FailedConnectReturnsNullClient) {
  const std::string address = daemon_.address() + "-absent";
  const parityd_client_options options{sizeof(options), address.c_str(), 0, 100};
  parityd_client* client = client_;
  EXPECT_EQ(parityd_connect(&options, &client, &error_), PARITYD_UNAVAILABLE);
  EXPECT_THAT(error_.message, HasSubstr(address));
  EXPECT_EQ(client, nullptr);
}

TEST(CArguments, ConvertsEveryOption) {
  const parityd_client_options given{sizeof(given), "host:1", 3,      40, "ca",
                                     "cert",        "key",    "name", -1};
  const ClientOptions client = ToClientOptions(&given);
  EXPECT_EQ(std::tie(client.address, client.connections, client.connect_timeout),
            std::tuple("host:1", 3, absl::Milliseconds(40)));
  EXPECT_EQ(client.shared_pool_bytes, 0);
  const TlsOptions& tls = client.tls;
  EXPECT_EQ(std::tie(tls.ca_file, tls.cert_file, tls.key_file, tls.server_name),
            std::tuple("ca", "cert", "key", "name"));

  const parityd_call_options call_options{sizeof(call_options), 50, PARITYD_BACKGROUND, 1};
  const CallOptions call = CallArguments(&call_options, 0).options();
  EXPECT_EQ(call.timeout, absl::Milliseconds(50));
  EXPECT_TRUE(call.priority == Priority::kBackground && call.check_shared);
  EXPECT_EQ(CallArguments(nullptr, 0).options().timeout, CallOptions().timeout);
}

TEST(CErrors, ExceptionsBecomeStatuses) {
  const auto convert_exception = [](auto exception) {
    return c::RunAndReport(nullptr, 1, [&]() -> absl::Status { throw exception; });
  };
  EXPECT_EQ(convert_exception(std::bad_alloc()), PARITYD_RESOURCE_EXHAUSTED);
  EXPECT_EQ(convert_exception(std::length_error("long")), PARITYD_INTERNAL);
}

TEST(CErrors, TruncatesMessageAtCharacterBoundary) {
  parityd_error error;
  const std::string longest_prefix(sizeof(error.message) - 2, 'a');
  ReportStatus(absl::InternalError(longest_prefix + "é and more"), &error);
  EXPECT_EQ(error.message, longest_prefix);
}

}  // namespace
}  // namespace parityd::c
