// Runs probes that may never return, because a driver call cannot be cancelled.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "parityd/v1/doctor.pb.h"

namespace parityd {

// The findings of one subject's probes.
class ProbeResults {
 public:
  // Runs `probe` and records its finding; does nothing if the watchdog has stopped waiting. After
  // `timeout` the probe is reported as hung.
  void RunProbe(const std::string& name, absl::Duration timeout,
                absl::FunctionRef<v1::Finding()> probe);

 private:
  friend class ProbeWatchdog;

  std::mutex mutex_;
  std::condition_variable finished_signal_;
  std::vector<v1::Finding> findings_;
  std::string current_probe_;
  absl::Time deadline_ = absl::InfiniteFuture();
  bool abandoned_ = false;
  bool finished_ = false;
};

// Not thread-safe.
class ProbeWatchdog {
 public:
  using CancellationPredicate = std::function<bool()>;

  struct Outcome {
    std::vector<v1::Finding> findings;
    bool finished = false;
  };

  // Waits up to 3 seconds for detached threads.
  ~ProbeWatchdog();

  // Runs `work` on a new thread until it finishes, a probe times out or `is_cancelled` is true. The
  // thread may then be detached, so `work` must own its state. A subject has at most one thread.
  Outcome RunProbes(const std::string& subject, std::function<void(ProbeResults&)> work,
                    const CancellationPredicate& is_cancelled);

  bool HasDetachedThreads() const { return !detached_.empty(); }

 private:
  static Outcome WaitForProbes(ProbeResults& results, const CancellationPredicate& is_cancelled);

  std::map<std::string, std::shared_ptr<ProbeResults>> detached_;
};

}  // namespace parityd
