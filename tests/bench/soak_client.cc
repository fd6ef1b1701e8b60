#include <optional>

#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "tests/bench/measure.h"
#include "tests/bench/soak.h"
#include "tests/support/health_probe.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

// Makes the calls of one thread.
class SoakCaller {
 public:
  SoakCaller(Client& client, std::shared_ptr<grpc::Channel> channel, bool shared,
             SoakCounters& counters)
      : client_(client), channel_(std::move(channel)), shared_(shared), counters_(counters) {}

  void CallOnce(const std::vector<KnownStripe>& stripes) {
    const double start = ReadClock();
    if (!caller_ || DrawOneIn(50)) {
      const absl::Status status = SelectStripe(stripes[random_() % stripes.size()]);
      if (!status.ok()) return CheckExpectedError(status, start);
    }
    const bool has_short_deadline = DrawOneIn(16);
    const bool cancelled = DrawOneIn(16);
    const absl::Duration delay = absl::Microseconds(random_() % 5000);
    std::stop_source stop;
    const CallOptions options{
        .timeout = has_short_deadline ? delay : absl::Minutes(5),
        .stop = stop.get_token(),
        .priority = DrawOneIn(4) ? Priority::kBackground : Priority::kForeground,
        .check_shared = DrawOneIn(4)};
    std::jthread canceller;
    if (cancelled) {
      canceller = std::jthread([&] {
        absl::SleepFor(delay);
        stop.request_stop();
      });
    }
    const absl::Status status = caller_->Call(ChooseKind(), ChooseWidth(), options);
    if (status.ok()) {
      ++counters_.correct;
      counters_.correct_in_shared_memory += shared_ ? 1 : 0;
      return;
    }
    caller_.reset();  // The daemon may still write to the shared outputs.
    // A rejected call with no time left for a retry returns UNAVAILABLE.
    if ((cancelled && absl::IsCancelled(status)) ||
        (has_short_deadline && (absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status)))) {
      ++counters_.aborted;
    } else {
      CheckExpectedError(status, absl::IsNotFound(status) ? buffer_allocation_time_ : start);
    }
  }

 private:
  bool DrawOneIn(int n) { return random_() % n == 0; }

  absl::Status SelectStripe(const KnownStripe& stripe) {
    caller_.reset();
    buffer_.reset();
    stripe_ = &stripe;
    buffer_allocation_time_ = ReadClock();
    const size_t output_bytes = stripe.code.parity_shards * stripe.shard_bytes;
    if (shared_) {
      ASSIGN_OR_RETURN(buffer_, CopyToShared(client_, stripe, output_bytes));
      caller_.emplace(client_, channel_, stripe, buffer_->bytes().last(output_bytes),
                      buffer_->bytes());
    } else {
      heap_.resize(std::max(heap_.size(), output_bytes));
      caller_.emplace(client_, channel_, stripe, heap_);
    }
    return absl::OkStatus();
  }

  CheckedCaller::Kind ChooseKind() {
    using enum CheckedCaller::Kind;
    const auto kind =
        static_cast<CheckedCaller::Kind>(random_() % (static_cast<int>(kTileStream) + 1));
    // These require an MDS code.
    const bool needs_mds = kind == kReconstruct || kind == kLocate;
    return needs_mds && stripe_->code.name == "par2" ? kEncode : kind;
  }

  // Returns a roughly log-uniform width.
  size_t ChooseWidth() {
    const size_t max_blocks =
        std::max<size_t>((stripe_->shard_bytes / kTileMultiple) >> random_() % 8, 1);
    return (max_blocks - random_() % (max_blocks / 2 + 1)) * kTileMultiple;
  }

  // Exits unless a daemon restart after `since` explains `status`.
  void CheckExpectedError(const absl::Status& status, double since) {
    const bool lost =
        absl::IsUnavailable(status) || absl::IsNotFound(status) || absl::IsCancelled(status);
    if (!lost || since >= counters_.stable_since) Fail("call failed: " + status.ToString());
    ++counters_.lost_to_restarts;
    absl::SleepFor(absl::Milliseconds(20));
  }

  Client& client_;
  const std::shared_ptr<grpc::Channel> channel_;
  const bool shared_;
  SoakCounters& counters_;
  std::mt19937_64 random_{std::random_device()()};

  const KnownStripe* stripe_ = nullptr;
  double buffer_allocation_time_ = 0;
  std::unique_ptr<SharedBuffer> buffer_;
  Shard heap_;
  std::optional<CheckedCaller> caller_;
};

}  // namespace

void RunSoakClient(const SoakClient& options, const std::vector<KnownStripe>& stripes,
                   SoakCounters& counters) {
  auto client = Client::Connect({.address = options.address});
  WaitUntil(
      [&] { return client.ok() || (client = Client::Connect({.address = options.address})).ok(); });
  RequireOk(client.status());
  const auto channel = OpenStockChannel(options.address);
  const double interval =
      options.operations_per_second == 0
          ? 0
          : static_cast<double>(options.threads) / options.operations_per_second;
  RunOnThreads(options.threads, [&](size_t thread) {
    SoakCaller caller(**client, channel, options.address.starts_with("unix:") && thread % 2 == 0,
                      counters);
    for (;;) {
      const double start = ReadClock();
      caller.CallOnce(stripes);
      absl::SleepFor(absl::Seconds(start + interval - ReadClock()));
    }
  });
}

}  // namespace parityd::testing
