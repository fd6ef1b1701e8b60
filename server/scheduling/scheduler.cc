#include "server/scheduling/scheduler.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/devices/device_supervisor.h"
#include "server/scheduling/batching.h"
#include "server/scheduling/job_cost.h"
#include "server/scheduling/placement.h"
#include "server/scheduling/tiling.h"
#include "server/scheduling/tuning.h"

namespace parityd {
namespace {

// A tile that fails repeatedly may be the cause, so it moves to the host, and then fails its job.
constexpr int kMaxAcceleratorFaults = 2;
constexpr int kMaxTileFaults = 5;

thread_local Scheduler::SubmissionBatch* current_submission_batch = nullptr;

}  // namespace

// The scheduler's state for one device. The scheduler's mutex guards the mutable fields.
struct Scheduler::Dispatcher {
  bool in_service() const { return supervisor.state() == DeviceState::kInService; }

  const size_t index;
  const DeviceInfo& info;
  const BatchingHints hints;
  DeviceSupervisor supervisor;
  // Of the whole device, or of one thread of the host.
  ThroughputEstimator estimator{info.native ? tuning::kPriorCpuThreadThroughput
                                            : tuning::kPriorAcceleratorThroughput};
  std::condition_variable work_available;
  std::vector<const JobBatch*> running;
  absl::Time last_finish_time;
  bool should_spin = false;
  bool is_spinning = false;
  bool logged_oversized_tile = false;
  uint64_t fallback_tiles = 0;
  JobQueue bound_queue;          // The jobs in this device's memory.
  bool ran_bound_batch = false;  // Whether the last batch came from `bound_queue`.
};

Scheduler::Scheduler(const std::vector<Device*>& devices, Options options)
    : options_(std::move(options)) {
  const DeviceSupervisor::Options supervisor_options{options_.now, options_.watchdog,
                                                     options_.probe_interval,
                                                     options_.first_backoff, options_.run};
  const auto on_state_change = [this] {
    const std::lock_guard lock(mutex_);
    WakeDispatchThreads();
  };
  for (Device* device : devices) {
    auto* dispatcher =
        new Dispatcher{dispatchers_.size(), device->info(), device->batching_hints(),
                       DeviceSupervisor(*device, supervisor_options, on_state_change)};
    dispatchers_.emplace_back(dispatcher);
    if (dispatcher->info.native) {
      host_ = dispatcher;
    } else {
      accelerators_.push_back(dispatcher);
    }
  }
  for (const auto& owner : dispatchers_) {
    owner->supervisor.Start([this, dispatcher = owner.get()] { RunDispatchLoop(*dispatcher); });
  }
}

Scheduler::~Scheduler() {
  Lock lock(mutex_);
  stopping_ = true;
  drained_.wait(lock, [&] { return active_job_count_ == 0; });
  lock.unlock();
  for (const auto& dispatcher : dispatchers_) {
    dispatcher->work_available.notify_all();
    dispatcher->supervisor.Stop();
  }
}

void Scheduler::Submit(Job job, JobCallback callback) {
  auto state = std::make_shared<JobState>();
  state->job = std::move(job);
  state->callback = std::move(callback);
  if (state->job.is_on_device()) state->external_memory = state->job.GetExternalMemory();
  if (current_submission_batch != nullptr) {
    return current_submission_batch->AddJob(std::move(state));
  }
  Lock lock(mutex_);
  if (!ShouldRunInline(state->job)) return EnqueueJobs({&state, 1});
  AddJob(state, host_queue_);
  host_queue_.Front().min_tile_count = 1;
  RunNextBatch(*host_, host_queue_, std::move(lock));
}

Scheduler::Stats Scheduler::stats() const {
  const std::lock_guard lock(mutex_);
  Stats stats = stats_;
  for (const auto& dispatcher : dispatchers_) {
    stats.devices.push_back(dispatcher->supervisor.GetStats());
    stats.devices.back().fallback_tiles = dispatcher->fallback_tiles;
  }
  return stats;
}

Scheduler::SubmissionBatch::SubmissionBatch(Scheduler& scheduler) : scheduler_(scheduler) {
  current_submission_batch = this;
}

Scheduler::SubmissionBatch::~SubmissionBatch() {
  current_submission_batch = nullptr;
  if (!jobs_.empty()) Flush();
}

void Scheduler::SubmissionBatch::AddJob(std::shared_ptr<JobState> state) {
  held_bytes_ += GetTotalBytes(state->job);
  jobs_.push_back(std::move(state));
  if (held_bytes_ >= tuning::kMaxHeldBytes || jobs_.size() >= tuning::kMaxHeldJobs) Flush();
}

void Scheduler::SubmissionBatch::Flush() {
  held_bytes_ = 0;
  const JobList jobs = std::exchange(jobs_, {});
  const std::lock_guard lock(scheduler_.mutex_);
  scheduler_.EnqueueJobs(jobs);
}

void Scheduler::AddJob(const std::shared_ptr<JobState>& state, JobQueue& queue) {
  if (active_job_count_++ == 0) {
    is_caller_blocking_ = options_.now() - idle_since_ < tuning::kSpinTimeout;
  }
  ++submission_count_;
  stats_.queued_bytes += GetTotalBytes(state->job);
  queue.Push({state, 0, GetColumnCount(state->job)});
}

void Scheduler::EnqueueJobs(std::span<const std::shared_ptr<JobState>> jobs) {
  for (const auto& state : jobs) AddJob(state, SelectQueue(*state));
  WakeDispatchThreads();
}

JobQueue& Scheduler::SelectQueue(const JobState& state) {
  if (state.external_memory.empty()) return ShouldOffload(state.job) ? host_queue_ : queue_;
  const auto owner = std::ranges::find_if(accelerators_, [&](const Dispatcher* accelerator) {
    return accelerator->info.id == state.external_memory[0]->device_id;
  });
  return (*owner)->bound_queue;
}

// Only the host runs inline jobs, because a driver might never return the submitting thread.
bool Scheduler::ShouldRunInline(const Job& job) const {
  return host_ != nullptr && IsInlineJob(job) && host_queue_.empty() &&
         (!job.context.background || active_job_count_ == 0) &&
         host_->running.size() < host_->info.compute_units &&
         (options_.inline_jobs_on_standby_host || host_->in_service() || ShouldOffload(job));
}

bool Scheduler::ShouldOffload(const Job& job) const {
  if (host_ == nullptr || accelerators_.empty()) return false;
  double running_tile_cost = std::numeric_limits<double>::infinity();
  for (const Dispatcher* accelerator : accelerators_) {
    if (!accelerator->in_service()) continue;
    double max_cost = 0;
    for (const JobBatch* batch : accelerator->running) {
      max_cost = std::max(max_cost, batch->max_tile_cost);
    }
    running_tile_cost = std::min(running_tile_cost, max_cost);
  }
  return host_queue_.size() < host_->info.compute_units &&
         ShouldOffloadToHost(job, running_tile_cost);
}

bool Scheduler::HasAcceleratorInService() const {
  return std::ranges::any_of(accelerators_, &Dispatcher::in_service);
}

bool Scheduler::IsHostSharingLoad() const {
  return host_ != nullptr && host_->in_service() && HasAcceleratorInService();
}

int Scheduler::GetThreadLimit(const Dispatcher& dispatcher) const {
  const int thread_count = dispatcher.hints.max_concurrent_batches;
  if (&dispatcher != host_ || !dispatcher.in_service()) return thread_count;
  const auto gpu_count = std::ranges::count_if(accelerators_, [](const Dispatcher* accelerator) {
    return accelerator->in_service() && accelerator->info.is_gpu();
  });
  return GetHostThreadLimit(thread_count, options_.cpu_count, static_cast<int>(gpu_count));
}

// A job gets an equal share of the threads if they are idle, so load never makes tiles smaller.
size_t Scheduler::GetSplitThreadCount(const Dispatcher& dispatcher) const {
  const size_t thread_count = std::max(GetThreadLimit(dispatcher), 1);
  // HostFinishesSooner assumes that all threads take part.
  if (&dispatcher == host_ && IsHostSharingLoad()) return thread_count;
  const size_t idle_count = thread_count - std::min(dispatcher.running.size(), thread_count);
  return std::max<size_t>(std::min(idle_count, thread_count / active_job_count_), 1);
}

// Moves whole accelerator tiles, so the accelerators' transfers stay as wide as without the host.
void Scheduler::MoveTilesToHost() {
  if (queue_.empty() || !IsHostSharingLoad()) return;
  const absl::Time now = options_.now();
  AcceleratorLoad accelerator_load;
  for (const Dispatcher* accelerator : accelerators_) {
    if (!accelerator->in_service()) continue;
    accelerator_load.throughput += accelerator->estimator.GetThroughput(now);
    for (const JobBatch* batch : accelerator->running) accelerator_load.running_cost += batch->cost;
  }
  uint64_t running_cost = 0;
  for (const JobBatch* batch : host_->running) running_cost += batch->host_cost;
  HostLoad host_load{host_->hints, GetThreadLimit(*host_), host_->estimator.GetThroughput(now)};

  // Tiles are committed late, so that a slowdown of the host strands few of them.
  const auto max_queued_cost =
      static_cast<uint64_t>(host_load.thread_count) * host_->hints.batch_bytes;
  while (!queue_.empty() && host_queue_.host_cost() < max_queued_cost) {
    const ColumnRange& range = queue_.Front();
    const size_t width = GetNextTileWidth(range.job(), range.first, range.count,
                                          accelerators_.front()->hints, range.min_tile_count);
    host_load.backlog_cost = running_cost + host_queue_.host_cost();
    if (!HostFinishesSooner(range.job(), width, range.count, host_load, accelerator_load)) return;
    host_queue_.Push(queue_.PopColumns(width));
  }
}

// Returns the queue from which a thread of `dispatcher` should take a batch now, or null.
JobQueue* Scheduler::FindWork(Dispatcher& dispatcher) {
  if (&dispatcher != host_) {
    JobQueue* common = dispatcher.in_service() && !queue_.empty() ? &queue_ : nullptr;
    // The queues alternate. A device that is out of service still takes its own jobs, to fail them.
    const bool takes_bound_jobs =
        !dispatcher.bound_queue.empty() && (common == nullptr || !dispatcher.ran_bound_batch);
    return takes_bound_jobs ? &dispatcher.bound_queue : common;
  }
  if (std::cmp_greater_equal(host_->running.size(), std::max(GetThreadLimit(*host_), 1))) {
    return nullptr;
  }
  if (!host_queue_.empty()) return &host_queue_;
  return !queue_.empty() && !HasAcceleratorInService() ? &queue_ : nullptr;
}

// Wakes at most one thread of each device. That thread calls this again after it takes a batch.
void Scheduler::WakeDispatchThreads() {
  MoveTilesToHost();
  for (const auto& dispatcher : dispatchers_) {
    if (!dispatcher->is_spinning && FindWork(*dispatcher) != nullptr) {
      dispatcher->work_available.notify_one();
    }
  }
}

void Scheduler::RunDispatchLoop(Dispatcher& dispatcher) {
  for (;;) {
    Lock lock(mutex_);
    JobQueue* queue = nullptr;
    while ((queue = FindWork(dispatcher)) == nullptr) {
      if (stopping_ && active_job_count_ == 0) return;
      if (std::exchange(dispatcher.should_spin, false) && !dispatcher.is_spinning) {
        SpinWaitForJob(dispatcher, lock);
      } else {
        dispatcher.work_available.wait(lock);
      }
    }
    if (!RunNextBatch(dispatcher, *queue, std::move(lock))) return;
  }
}

// A caller that makes blocking calls will soon submit another job. Waking a thread for a small one
// takes half as long as the device does.
void Scheduler::SpinWaitForJob(Dispatcher& dispatcher, Lock& lock) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + absl::ToChronoNanoseconds(tuning::kSpinTimeout);
  const uint64_t initial_count = submission_count_;
  dispatcher.is_spinning = true;
  lock.unlock();
  while (submission_count_ == initial_count && Clock::now() < deadline) continue;
  while (!lock.try_lock()) std::this_thread::yield();
  dispatcher.is_spinning = false;
}

bool Scheduler::RunNextBatch(Dispatcher& dispatcher, JobQueue& queue, Lock lock) {
  const auto batch = std::make_shared<JobBatch>();
  batch->now = options_.now;
  batch->start_time = options_.now();
  dispatcher.ran_bound_batch = &queue == &dispatcher.bound_queue;
  const BatchOptions batch_options{dispatcher.hints, &dispatcher == host_, options_.batching,
                                   GetSplitThreadCount(dispatcher)};
  JobList finished;
  for (const ColumnRange& range : FillBatch(queue, batch_options, *batch)) {
    FinishRange(range, finished);
  }
  if (!batch->tiles.empty()) dispatcher.running.push_back(batch.get());
  WakeDispatchThreads();
  lock.unlock();
  // WakeDispatchThreads has woken the first.
  for (size_t i = 1; i < batch->threads_to_wake; ++i) dispatcher.work_available.notify_one();
  RunCallbacks(std::exchange(finished, {}));
  if (batch->tiles.empty()) return true;
  return dispatcher.supervisor.RunBatch(
      batch, [this, &dispatcher, batch](const absl::Status& status, bool still_writing) {
        FinishBatch(dispatcher, *batch, status, still_writing);
      });
}

void Scheduler::FinishBatch(Dispatcher& dispatcher, const JobBatch& batch,
                            const absl::Status& status, bool still_writing) {
  const absl::Time now = options_.now();
  if (status.ok()) MergeTileResults(batch, dispatcher.index);
  JobList finished;
  Lock lock(mutex_);
  std::erase(dispatcher.running, &batch);
  if (status.ok()) {
    RecordThroughput(dispatcher, batch, now);
    for (size_t i = 0; i < batch.tiles.size(); ++i) {
      if (batch.tiles[i].cancelled) {
        absl::Status& job_status = batch.ranges[i].state->status;
        job_status.Update(batch.tiles[i].error);
        job_status.Update(batch.ranges[i].job().context.CheckActive(now));
        // The job must fail even if the clock has stepped back since its deadline.
        job_status.Update(absl::CancelledError("the device stopped a tile early"));
      }
      FinishRange(batch.ranges[i], finished);
    }
  } else {
    RetryBatch(dispatcher, batch, status, still_writing, finished);
  }
  dispatcher.should_spin = &dispatcher != host_ && active_job_count_ == 0 && is_caller_blocking_ &&
                           options_.cpu_count > 1;
  WakeDispatchThreads();
  lock.unlock();
  RunCallbacks(finished);
}

void Scheduler::RecordThroughput(Dispatcher& dispatcher, const JobBatch& batch, absl::Time now) {
  const absl::Time previous_finish_time = std::exchange(dispatcher.last_finish_time, now);
  if (!IsHostSharingLoad() || std::ranges::any_of(batch.tiles, &Tile::cancelled)) return;
  if (&dispatcher == host_) {
    dispatcher.estimator.AddSample(static_cast<double>(batch.host_cost), now - batch.start_time,
                                   now);
  } else {
    // An accelerator's batches overlap, so each counts only the time that it added.
    const absl::Time start_time = std::max(batch.start_time, previous_finish_time);
    dispatcher.estimator.AddSample(batch.cost, now - start_time, now);
  }
}

void Scheduler::RetryBatch(Dispatcher& dispatcher, const JobBatch& batch, const absl::Status& fault,
                           bool still_writing, JobList& finished) {
  const bool is_oversized = absl::IsResourceExhausted(fault) && &dispatcher != host_;
  const bool is_bound = !batch.tiles[0].external_memory.empty();
  still_writing |= is_bound && absl::IsAborted(fault);
  if (is_oversized && !is_bound && !std::exchange(dispatcher.logged_oversized_tile, true)) {
    spdlog::warn("{}; such jobs run on the CPU", std::string(fault.message()));
  }
  for (ColumnRange range : batch.ranges) {
    absl::Status& job_status = range.state->status;
    const bool needs_host = ++range.fault_count >= kMaxAcceleratorFaults || is_oversized;
    if (still_writing && range.job().outputs.size() > 0) {
      job_status = absl::AbortedError(
          absl::StrCat("a device hung while writing the outputs: ", fault.message()));
    } else if (is_bound) {
      job_status.Update(
          absl::Status(is_oversized ? fault.code() : absl::StatusCode::kInternal,
                       absl::StrCat(fault.message(),
                                    "; a job in device buffers cannot move to another device")));
    } else if (range.fault_count >= kMaxTileFaults || (needs_host && host_ == nullptr)) {
      job_status.Update(absl::InternalError(fault.message()));
    }
    if (job_status.ok()) {
      ++dispatcher.fallback_tiles;
      (needs_host ? host_queue_ : queue_).Push(std::move(range));
    } else {
      FinishRange(range, finished);
    }
  }
}

void Scheduler::FinishRange(const ColumnRange& range, JobList& finished) {
  if (--range.state->range_count > 0) return;
  const absl::Status& status = range.state->status;
  const bool is_dropped = absl::IsCancelled(status) || absl::IsDeadlineExceeded(status);
  ++(status.ok() ? stats_.succeeded : is_dropped ? stats_.dropped : stats_.failed);
  stats_.queued_bytes -= GetTotalBytes(range.job());
  finished.push_back(range.state);
  if (--active_job_count_ > 0) return;
  idle_since_ = options_.now();
  if (!stopping_) return;
  drained_.notify_all();
  for (const auto& dispatcher : dispatchers_) dispatcher->work_available.notify_all();
}

void Scheduler::RunCallbacks(const JobList& finished) const {
  for (const auto& state : finished) {
    std::ranges::sort(state->device_indexes);
    state->result.status = state->status;
    state->result.devices = absl::StrJoin(
        state->device_indexes, ", ",
        [&](std::string* out, size_t index) { out->append(dispatchers_[index]->info.name); });
    state->job.inputs.ReleaseLeases();
    if (!absl::IsAborted(state->status)) state->job.outputs.ReleaseLeases();
    std::exchange(state->callback, nullptr)(std::move(state->result));
  }
}

}  // namespace parityd
