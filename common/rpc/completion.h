// A gRPC completion queue whose tags are callbacks.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <functional>
#include <memory>
#include <utility>

#include "absl/time/clock.h"

namespace parityd {

using Completion = std::move_only_function<void(bool ok)>;

// A tag that runs `completion` once, on a thread in RunCompletions.
inline void* MakeCompletionTag(Completion completion) {
  return new Completion(std::move(completion));
}

// Returns when the queue is shut down and empty.
inline void RunCompletions(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  while (queue.Next(&tag, &ok)) (*std::unique_ptr<Completion>(static_cast<Completion*>(tag)))(ok);
}

// `time` is any type that gRPC accepts as a deadline.
template <typename Time>
void ScheduleAt(const Time& time, grpc::CompletionQueue& queue, Completion completion) {
  auto alarm = std::make_shared<grpc::Alarm>();
  alarm->Set(&queue, time,
             MakeCompletionTag(
                 [alarm, completion = std::move(completion)](bool ok) mutable { completion(ok); }));
}

inline void ScheduleAfterDelay(absl::Duration delay, grpc::CompletionQueue& queue,
                               Completion completion) {
  ScheduleAt(absl::ToChronoTime(absl::Now() + delay), queue, std::move(completion));
}

// Faster than a zero delay, which gRPC rounds up to the next millisecond.
inline void PostCallback(grpc::CompletionQueue& queue, Completion completion) {
  ScheduleAt(gpr_inf_past(GPR_CLOCK_MONOTONIC), queue, std::move(completion));
}

}  // namespace parityd
