// The processes of a load test. The parent only starts and monitors its children: it has no threads
// and never uses gRPC, so it can fork at any time.
#pragma once

#include <sys/mman.h>
#include <sys/types.h>

#include <functional>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "tests/bench/measure.h"

namespace CLI {
class App;
}

namespace parityd::testing {

// Creates an object in memory that is shared with child processes and never freed.
template <typename Object>
Object& MakeProcessShared() {
  void* memory =
      mmap(nullptr, sizeof(Object), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) Fail("cannot map memory for the counters");
  return *new (memory) Object();
}

// Runs `body` in a new process, which is killed when this object or the parent exits.
class ChildProcess {
 public:
  struct Usage {
    double private_mib = 0;  // Anonymous resident memory.
    double peak_mib = 0;     // Peak of all resident memory.
    double descriptors = 0;
    double cpu_seconds = 0;
  };

  explicit ChildProcess(const std::function<void()>& body);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // Returns the wait status.
  int Stop(int signal);
  bool HasExited();
  Usage ReadUsage() const;

 private:
  pid_t pid_ = 0;
  std::optional<int> status_;
};

// A parityd process on a Unix socket and a loopback port, which both persist across restarts.
class MonitoredDaemon {
 public:
  struct Command {
    // Declares --parityd and the arguments after "--".
    void DeclareFlags(CLI::App& app);

    std::string program;
    std::vector<std::string> flags;
  };

  explicit MonitoredDaemon(Command command);
  ~MonitoredDaemon();

  // Returns once the daemon is listening.
  void Start();
  // Exits if the daemon has died, or if its exit status after SIGTERM is not 0.
  void Stop(int signal);
  // Exits if the daemon has died.
  ChildProcess::Usage ReadUsage();

  struct Stats {
    uint64_t budget_bytes = 0;
    uint64_t reserved_bytes = 0;
    uint64_t regions = 0;
    uint64_t plan_cache_bytes = 0;
  };
  Stats GetStats();

  std::string unix_address() const { return "unix:" + directory_ + "/socket"; }
  const std::string& tcp_address() const { return tcp_address_; }

 private:
  std::string ReadLog() const;
  void CheckAlive();

  const Command command_;
  std::string directory_;
  std::string tcp_address_;
  std::optional<ChildProcess> process_;
};

}  // namespace parityd::testing
