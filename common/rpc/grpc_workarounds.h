// Workarounds for Debian 12's gRPC 1.51 and Abseil.
//
// One more needs no code: the callback API's threads sleep for 100 ms after each idle second, so
// client and daemon use completion queues (completion.h).
#pragma once

#include <grpc/grpc.h>

#include <mutex>

#include "absl/base/internal/sysinfo.h"
#include "absl/synchronization/mutex.h"

namespace parityd {

// Call before creating a channel or a server.
inline void PrepareGrpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Abseil calls this on the first mutex contention, and it sets errno to ENOENT. gRPC takes a
    // lock between connect() and reading errno, and would fail a valid connection.
    absl::base_internal::NominalCPUFrequency();
    // No matching grpc_shutdown(): it blocks for up to 10 seconds if a socket was ever full.
    grpc_init();
  });
}

// Disables Abseil's deadlock detector, which Debian enables and which serializes all of gRPC's
// mutexes. The setting is process-wide, so only a program's main may call this.
inline void TuneProcessForGrpc() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

}  // namespace parityd
