#include "engine/operations/inconsistent_stripes.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "common/arithmetic.h"
#include "engine/operations/request_job.h"

namespace parityd {
namespace {

// A job has one verdict for all its stripes, so an inconsistent range is divided and its parts are
// verified again. That takes at most five more passes over 2^20 stripes.
class StripeSearch : public std::enable_shared_from_this<StripeSearch> {
 public:
  StripeSearch(Executor& executor, const StripeRequest& request, StripeListCallback callback)
      : executor_(executor), request_(request), callback_(std::move(callback)) {
    AddInconsistentRange({0, request.job.stripe_count});
  }

  void StartRound() {
    if (pending_.empty()) {
      std::ranges::sort(inconsistent_);
      return std::exchange(callback_, nullptr)(std::move(inconsistent_));
    }
    // Each part has its own copy of the request's lists, which must stay small.
    const size_t request_size = request_.input_indexes.size() + request_.code().matrix.size();
    parts_.resize(std::min(pending_.size(), std::clamp<size_t>(16384 / request_size, 1, 256)));
    running_count_ = parts_.size() + 1;
    for (Part& part : parts_) {
      part = {pending_.back(), request_};
      pending_.pop_back();
      Job& job = part.request.job;
      job.stripe_count = part.range.count;
      for (uint8_t*& shard : job.inputs.shards)
        shard += part.range.first * job.inputs.stripe_stride;
      RunRequestJob(executor_, part.request, [self = shared_from_this(), &part](JobResult result) {
        part.result = std::move(result);
        self->FinishPart();
      });
    }
    FinishPart();
  }

 private:
  struct Range {
    size_t first = 0;
    size_t count = 0;
  };
  struct Part {
    Range range;
    StripeRequest request;
    JobResult result;
  };

  void AddInconsistentRange(Range range) {
    constexpr size_t kPartCount = 16;
    if (range.count == 1) return inconsistent_.push_back(range.first);
    const size_t step = DivideUp(range.count, kPartCount);
    for (size_t offset = 0; offset < range.count; offset += step) {
      pending_.push_back({range.first + offset, std::min(step, range.count - offset)});
    }
  }

  void FinishPart() {
    if (--running_count_ > 0) return;
    absl::Status status;
    for (const Part& part : parts_) {
      status.Update(part.result.status);
      if (!part.result.consistent) AddInconsistentRange(part.range);
    }
    parts_.clear();
    if (!status.ok()) return std::exchange(callback_, nullptr)(status);
    // On another thread, so that rounds that finish inline do not recurse.
    executor_.RunOnHost(request_.job.context, [self = shared_from_this()] { self->StartRound(); });
  }

  Executor& executor_;
  const StripeRequest& request_;
  StripeListCallback callback_;
  std::vector<Range> pending_;
  std::vector<Part> parts_;
  std::atomic<size_t> running_count_ = 0;
  Indexes inconsistent_;
};

}  // namespace

void FindInconsistentStripes(Executor& executor, const StripeRequest& request,
                             StripeListCallback callback) {
  std::make_shared<StripeSearch>(executor, request, std::move(callback))->StartRound();
}

}  // namespace parityd
