// Client behavior when a device hangs while it writes the outputs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/client/stock_stream.h"
#include "tests/client/test_stripe.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

const CodeSpec kCode{"isal-cauchy8", 3, 3};
constexpr size_t kBytes = 777;

class HungDownloadTest : public ::testing::Test {
 protected:
  HungDownloadTest() {
    abandoned_ = nullptr;
    is_hung_ = true;
  }
  ~HungDownloadTest() override {
    EXPECT_NE(abandoned_, nullptr);
    is_hung_ = false;
    is_hung_.notify_all();
    EXPECT_TRUE(WaitUntil([] { return abandoned_ == nullptr; }));
  }

  // The test's first job with outputs never finishes writing them.
  static absl::StatusOr<StageSeconds> RunHangingBatch(Device& device, std::span<Tile> batch,
                                                      std::span<TileVerification> checks,
                                                      OutputWriteGuard& write_guard) {
    if (batch[0].bytes == kBytes && !batch[0].outputs.empty()) {
      EXPECT_NE(batch[0].outputs[0], abandoned_) << "abandoned memory is used again";
      if (abandoned_ == nullptr) {
        abandoned_ = batch[0].outputs[0];
        write_guard.AllowWrites({}).IgnoreError();
        is_hung_.wait(true);
        abandoned_ = nullptr;
        return absl::InternalError("the download was lost");
      }
    }
    return RunVerifiedBatch(device, batch, checks, write_guard);
  }

  static inline std::atomic<uint8_t*> abandoned_;
  static inline std::atomic<bool> is_hung_;
  // The CPU device has no watchdog.
  const TestDaemon daemon_{
      {.devices = "opencl:0", .opencl = {.memory_bytes = 32 << 20}},
      {.resources = {.scheduler = {.watchdog = absl::Seconds(1), .run = RunHangingBatch}}}};
  const std::unique_ptr<Client> client_ = daemon_.Connect();
};

TEST_F(HungDownloadTest, CallOverGrpcIsRetried) {
  const TestStripe stripe(*client_, false, kCode, kBytes);
  const auto [data, parity] = stripe.EraseParity();
  EXPECT_EQ(client_->Encode(stripe.code, data, parity), absl::OkStatus());
  EXPECT_TRUE(stripe.IsIntact());
}

TEST_F(HungDownloadTest, InvalidatesOnlyOutputRegions) {
  const TestStripe stripe(*client_, true, kCode, kBytes);
  const auto [data, parity] = stripe.EraseParity();
  EXPECT_TRUE(absl::IsAborted(client_->Encode(stripe.code, data, parity)));
  EXPECT_EQ(client_->GetStats().value().shared_regions(), 1);
  EXPECT_TRUE(absl::IsFailedPrecondition(client_->Encode(stripe.code, data, parity)));

  const TestStripe fresh(*client_, true, kCode, kBytes);
  EXPECT_EQ(client_->Encode(stripe.code, data, fresh.EraseParity().parity), absl::OkStatus());
  EXPECT_TRUE(fresh.IsIntact());
}

TEST_F(HungDownloadTest, LocateInvalidatesNoRegion) {
  const TestStripe stripe(*client_, true, kCode, kBytes);
  stripe.shards[2][9] ^= 1;
  EXPECT_EQ(client_->Locate(stripe.code, stripe.GetAllInputs()).value().corrupt.at(0).bytes,
            stripe.expected[2]);
  EXPECT_EQ(client_->GetStats().value().shared_regions(), 2);
}

TEST_F(HungDownloadTest, FailsProgressiveEncode) {
  const TestStripe stripe(*client_, false, kCode, kBytes);
  const auto encoder = client_->StartProgressiveEncode(stripe.code, kBytes).value();
  for (const uint32_t index : {0, 1, 2}) encoder->Add(index, stripe.shards[index]).IgnoreError();
  EXPECT_TRUE(absl::IsUnavailable(encoder->Finish(stripe.EraseParity().parity)));
}

TEST_F(HungDownloadTest, FailsStream) {
  grpc::ClientContext context;
  const auto stream = OpenStream(daemon_, context);
  stream->Write(MakeReplicationTile(kBytes, 1));
  v1::EncodeStreamResponse reply;
  EXPECT_FALSE(stream->Read(&reply));
  EXPECT_EQ(stream->Finish().error_code(), grpc::UNAVAILABLE);
}

}  // namespace
}  // namespace parityd::testing
