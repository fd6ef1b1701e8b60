#include "server/calls/coder_service.h"

#include <grpcpp/server_builder.h>

#include <algorithm>
#include <functional>
#include <list>

#include "common/host_resources.h"
#include "common/rpc/grpc_workarounds.h"
#include "parityd/v1/parityd.grpc.pb.h"
#include "server/calls/call.h"

namespace parityd {
namespace {

// The calls whose registrations are alive. Thread-safe.
class CallRegistry {
 public:
  std::shared_ptr<const void> RegisterCall(const std::shared_ptr<Call>& call) {
    const std::lock_guard lock(mutex_);
    return {this, [this, entry = calls_.insert(calls_.end(), call)](const void*) {
              const std::lock_guard erase_lock(mutex_);
              calls_.erase(entry);
            }};
  }

  std::vector<std::weak_ptr<Call>> GetCalls() const {
    const std::lock_guard lock(mutex_);
    return {calls_.begin(), calls_.end()};
  }

  void WaitUntilEmpty(absl::Time deadline) const {
    while (!empty() && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(1));
  }

 private:
  bool empty() const {
    const std::lock_guard lock(mutex_);
    return calls_.empty();
  }

  mutable std::mutex mutex_;
  std::list<std::weak_ptr<Call>> calls_;
};

class RawService final : public CoderService, public v1::CoderService::Service {
 public:
  RawService(std::vector<CoderMethod> methods, grpc::ServerBuilder& builder, uint64_t window_bytes)
      : methods_(std::move(methods)),
        window_bytes_(window_bytes),
        queue_(builder.AddCompletionQueue()) {
    PrepareGrpc();
    for (const CoderMethod& method : methods_) {
      // This changes how the method is served, and not what a client sees.
      MarkMethodStreamed(GetMethodIndex(method), nullptr);
      MarkMethodRaw(GetMethodIndex(method));
    }
    builder.RegisterService(this);
  }

  ~RawService() override {
    queue_->Shutdown();
    RunCompletions(*queue_);
  }

  void StartThreads() override {
    constexpr int kRequestedCallsPerMethod = 32;
    for (const CoderMethod& method : methods_) {
      for (int i = 0; i < kRequestedCallsPerMethod; ++i)
        RequestCall(method, GetMethodIndex(method));
    }
    // With fewer, bulk sockets can keep all of them busy while a small call waits.
    for (int i = 0; i < std::clamp(GetUsableCpuCount(), 2, 32); ++i) {
      threads_.emplace_back([this] { RunCompletions(*queue_); });
    }
  }

  void CheckProgress(absl::Time now) override {
    for (const std::weak_ptr<Call>& entry : active_calls_.GetCalls()) {
      if (const std::shared_ptr<Call> call = entry.lock()) call->CheckProgress(now);
    }
  }

  void RejectNewCalls() override { is_draining_ = true; }
  void WaitForCalls(absl::Time deadline) override { active_calls_.WaitUntilEmpty(deadline); }

  void Stop() override {
    requested_calls_.WaitUntilEmpty(absl::InfiniteFuture());
    active_calls_.WaitUntilEmpty(absl::InfiniteFuture());
  }

 private:
  static int GetMethodIndex(const CoderMethod& method) {
    return v1::Code::descriptor()
        ->file()
        ->FindServiceByName("CoderService")
        ->FindMethodByName(method.name)
        ->index();
  }

  void RequestCall(const CoderMethod& method, int index) {
    const std::shared_ptr<Call> call = method.new_call();
    call->registration = requested_calls_.RegisterCall(call);
    void* on_done =
        MakeCompletionTag([call](bool) { *call->cancelled = call->server_context.IsCancelled(); });
    call->server_context.AsyncNotifyWhenDone(on_done);
    RequestAsyncBidiStreaming(
        index, &call->server_context, &call->stream, queue_.get(), queue_.get(),
        MakeCompletionTag([this, &method, index, call, on_done](bool arrived) {
          // gRPC never returns that tag for a call that did not arrive.
          if (!arrived) return delete static_cast<Completion*>(on_done);
          RequestCall(method, index);
          call->registration = active_calls_.RegisterCall(call);
          call->Begin(method.name, *queue_, window_bytes_, is_draining_);
        }));
  }

  const std::vector<CoderMethod> methods_;
  const uint64_t window_bytes_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  CallRegistry requested_calls_;
  CallRegistry active_calls_;
  std::atomic<bool> is_draining_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<CoderService> CoderService::Create(std::vector<CoderMethod> methods,
                                                   grpc::ServerBuilder& builder,
                                                   uint64_t window_bytes) {
  return std::make_unique<RawService>(std::move(methods), builder, window_bytes);
}

}  // namespace parityd
