// Runs the diagnostic probes on the host and its devices.
#pragma once

#include <utility>

#include "absl/time/time.h"
#include "parityd/v1/doctor.pb.h"
#include "server/devices/device_set.h"
#include "server/diagnostics/probe_watchdog.h"

namespace parityd {

// Not thread-safe.
class DiagnosticRunner {
 public:
  // A probe that exceeds its timeout is reported as hung.
  struct ProbeTimeouts {
    absl::Duration run = absl::Seconds(30);
    absl::Duration build = absl::Minutes(2);  // For a probe that compiles coding kernels.
  };

  DiagnosticRunner(DeviceSetOptions options, ProbeTimeouts timeouts)
      : options_(std::move(options)), timeouts_(timeouts) {}

  // Returns early, with an invalid report, once `is_cancelled` is true.
  v1::ExamineResponse Examine(const ProbeWatchdog::CancellationPredicate& is_cancelled);

  // Whether a thread may still be inside a driver.
  bool HasDetachedThreads() const { return watchdog_.HasDetachedThreads(); }

 private:
  const DeviceSetOptions options_;
  const ProbeTimeouts timeouts_;
  ProbeWatchdog watchdog_;
};

}  // namespace parityd
