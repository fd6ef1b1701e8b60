#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "common/host_resources.h"
#include "engine/operations/job.h"
#include "engine/verification/batch_verifier.h"
#include "server/devices/device_stats.h"
#include "server/scheduling/job_queue.h"

namespace parityd {

struct JobBatch;

// Queues jobs, and dispatches their tiles to devices in verified batches. Thread-safe.
//
// A device has one dispatch thread for each concurrent batch. Each takes whatever is queued, so an
// idle daemon adds no delay and batches grow only with load. Accelerators share one queue. The host
// has its own, and also serves theirs while none is in service. A failed tile is queued again.
// Jobs in a device's memory have that device's own queue and their own batches, and are not
// retried.
class Scheduler {
 public:
  struct Options {
    bool batching = true;  // If false, every tile runs alone.
    // Whether inline jobs run on the host even if it is a standby.
    bool inline_jobs_on_standby_host = false;
    std::function<absl::Time()> now = absl::Now;
    // A batch has hung after this long without progress, plus an allowance for its cost.
    absl::Duration watchdog = absl::Seconds(3);
    absl::Duration probe_interval = absl::Seconds(1);  // Between health checks of an idle device.
    // The delay before a failed device is reopened. It doubles, up to 64 times this value, while
    // faults recur.
    absl::Duration first_backoff = absl::Seconds(1);
    decltype(&RunVerifiedBatch) run = RunVerifiedBatch;
    int cpu_count = GetUsableCpuCount();
  };
  struct Stats {
    uint64_t succeeded = 0;
    uint64_t failed = 0;
    uint64_t dropped = 0;       // Cancelled or expired.
    uint64_t queued_bytes = 0;  // Input and output bytes of the jobs that are queued or running.
    std::vector<DeviceStats> devices;
  };

  // Holds the jobs that its thread submits and queues many at a time, so that they fill batches and
  // contend less for the mutex. At most one for each thread.
  class SubmissionBatch {
   public:
    explicit SubmissionBatch(Scheduler& scheduler);
    SubmissionBatch(const SubmissionBatch&) = delete;
    ~SubmissionBatch();

   private:
    friend class Scheduler;
    void AddJob(std::shared_ptr<JobState> state);
    void Flush();

    Scheduler& scheduler_;
    std::vector<std::shared_ptr<JobState>> jobs_;
    size_t held_bytes_ = 0;
  };

  Scheduler(const std::vector<Device*>& devices, Options options);
  // Waits for every job to finish.
  ~Scheduler();

  // Accepts every job, and does not block unless CallContext::allow_inline_execution is set.
  // `callback` runs exactly once, when no device can write the outputs any more (but see
  // JobResult::status). The outputs are valid only if it receives OK.
  void Submit(Job job, JobCallback callback);

  Stats stats() const;

 private:
  struct Dispatcher;
  using JobList = std::vector<std::shared_ptr<JobState>>;
  using Lock = std::unique_lock<std::mutex>;

  // These require mutex_.
  void AddJob(const std::shared_ptr<JobState>& state, JobQueue& queue);
  void EnqueueJobs(std::span<const std::shared_ptr<JobState>> jobs);
  JobQueue& SelectQueue(const JobState& state);
  bool ShouldRunInline(const Job& job) const;
  bool ShouldOffload(const Job& job) const;
  bool HasAcceleratorInService() const;
  bool IsHostSharingLoad() const;
  int GetThreadLimit(const Dispatcher& dispatcher) const;
  size_t GetSplitThreadCount(const Dispatcher& dispatcher) const;
  void MoveTilesToHost();
  JobQueue* FindWork(Dispatcher& dispatcher);
  void WakeDispatchThreads();
  void RecordThroughput(Dispatcher& dispatcher, const JobBatch& batch, absl::Time now);
  void RetryBatch(Dispatcher& dispatcher, const JobBatch& batch, const absl::Status& fault,
                  bool still_writing, JobList& finished);
  void FinishRange(const ColumnRange& range, JobList& finished);
  void SpinWaitForJob(Dispatcher& dispatcher, Lock& lock);
  // Releases `lock`. Returns the result of DeviceSupervisor::RunBatch.
  bool RunNextBatch(Dispatcher& dispatcher, JobQueue& queue, Lock lock);

  // These must be called without mutex_.
  void RunDispatchLoop(Dispatcher& dispatcher);
  void FinishBatch(Dispatcher& dispatcher, const JobBatch& batch, const absl::Status& status,
                   bool still_writing);
  void RunCallbacks(const JobList& finished) const;

  const Options options_;
  std::vector<std::unique_ptr<Dispatcher>> dispatchers_;
  std::vector<Dispatcher*> accelerators_;
  Dispatcher* host_ = nullptr;

  mutable std::mutex mutex_;
  JobQueue queue_;
  JobQueue host_queue_;
  size_t active_job_count_ = 0;
  std::condition_variable drained_;
  absl::Time idle_since_ = absl::InfinitePast();
  bool is_caller_blocking_ = false;  // Whether the last idle period was short enough to spin for.
  std::atomic<uint64_t> submission_count_ = 0;
  bool stopping_ = false;
  Stats stats_;
};

}  // namespace parityd
