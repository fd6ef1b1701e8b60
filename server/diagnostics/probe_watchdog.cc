#include "server/diagnostics/probe_watchdog.h"

#include <exception>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "common/rpc/doctor_report.h"

namespace parityd {

void ProbeResults::RunProbe(const std::string& name, absl::Duration timeout,
                            absl::FunctionRef<v1::Finding()> probe) {
  {
    const std::lock_guard lock(mutex_);
    if (abandoned_) return;
    current_probe_ = name;
    deadline_ = absl::Now() + timeout;
  }
  v1::Finding finding;
  try {
    finding = probe();
  } catch (const std::exception& error) {
    // A probe must not crash the daemon.
    finding =
        MakeFinding(v1::VERDICT_FAILED, error.what(), "Check whether the host is out of memory.");
  }
  finding.set_probe(name);
  const std::lock_guard lock(mutex_);
  findings_.push_back(std::move(finding));
  // Releasing a context can also hang.
  deadline_ = absl::Now() + timeout;
}

ProbeWatchdog::~ProbeWatchdog() {
  const absl::Time deadline = absl::Now() + absl::Seconds(3);
  for (const auto& [subject, results] : detached_) {
    WaitForProbes(*results, [&] { return absl::Now() >= deadline; });
  }
}

ProbeWatchdog::Outcome ProbeWatchdog::RunProbes(const std::string& subject,
                                                std::function<void(ProbeResults&)> work,
                                                const CancellationPredicate& is_cancelled) {
  if (const auto previous = detached_.find(subject); previous != detached_.end()) {
    if (Outcome outcome = WaitForProbes(*previous->second, is_cancelled); !outcome.finished)
      return outcome;
    detached_.erase(previous);
  }
  if (is_cancelled()) return {};
  const auto results = std::make_shared<ProbeResults>();
  std::thread thread([results, work = std::move(work)] {
    work(*results);
    const std::lock_guard lock(results->mutex_);
    results->finished_ = true;
    results->finished_signal_.notify_all();
  });
  Outcome outcome = WaitForProbes(*results, is_cancelled);
  if (outcome.finished) {
    thread.join();
  } else {
    thread.detach();
    detached_[subject] = results;
  }
  return outcome;
}

ProbeWatchdog::Outcome ProbeWatchdog::WaitForProbes(ProbeResults& results,
                                                    const CancellationPredicate& is_cancelled) {
  std::unique_lock lock(results.mutex_);
  while (!results.finished_ && absl::Now() < results.deadline_ && !is_cancelled()) {
    results.finished_signal_.wait_for(lock, std::chrono::milliseconds(50));
  }
  Outcome outcome = {results.findings_, results.finished_};
  if (outcome.finished) return outcome;
  results.abandoned_ = true;
  outcome.findings.push_back(
      MakeFinding(v1::VERDICT_FAILED, "timed out",
                  "The device or its driver has hung, or the host is overloaded. Check the kernel "
                  "log (dmesg), reset the device and restart parityd."));
  outcome.findings.back().set_probe(results.current_probe_);
  return outcome;
}

}  // namespace parityd
