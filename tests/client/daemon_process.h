#pragma once

#include <netinet/in.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <optional>
#include <stdexcept>

#include "parityd/v1/parityd.pb.h"
#include "tests/support/test_daemon.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {

// The real parityd, in a process that a test can stop and start again on the same addresses.
class DaemonProcess {
 public:
  DaemonProcess() { Start(); }
  ~DaemonProcess() { Stop(SIGKILL); }

  void Start(const std::vector<std::string>& flags = {}) {
    std::vector<std::string> command_line = {
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("parityd"),
        "--listen=" + tcp_address(),
        "--listen=" + unix_address(),
        "--devices=cpu",
        "--memory=512MiB",
        "--log-level=error"};
    command_line.append_range(flags);
    std::vector<char*> arguments(command_line.size() + 1);
    std::ranges::transform(command_line, arguments.begin(),
                           [](std::string& word) { return word.data(); });
    if (posix_spawn(&pid_.emplace(), arguments[0], nullptr, nullptr, arguments.data(), environ)) {
      pid_.reset();
      throw std::runtime_error("cannot start " + command_line[0]);
    }
    if (!WaitUntil(
            [&] { return Client::Connect({.address = unix_address(), .connections = 1}).ok(); })) {
      throw std::runtime_error("parityd is not serving on " + unix_address());
    }
  }

  void SendSignal(int signal) const { kill(pid_.value(), signal); }

  void Stop(int signal) {
    if (!pid_) return;
    kill(*pid_, signal);
    waitpid(*std::exchange(pid_, std::nullopt), nullptr, 0);
  }

  std::string tcp_address(const std::string& host = "127.0.0.1") const {
    return host + ":" + std::to_string(port_);
  }
  std::string unix_address() const { return "unix:" + directory_.path() + "/socket"; }

  std::unique_ptr<Client> Connect(size_t shared_pool_bytes = 0) const {
    return Client::Connect({.address = unix_address(),
                            .connections = 1,
                            .shared_pool_bytes = shared_pool_bytes})
        .value();
  }
  uint64_t GetJobCount() const { return Connect()->GetStats().value().jobs_succeeded(); }

 private:
  static int FindFreePort() {
    const FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
      throw std::runtime_error("no port is free");
    }
    return ntohs(address.sin_port);
  }

  const TemporaryDirectory directory_;
  const int port_ = FindFreePort();
  std::optional<pid_t> pid_;
};

}  // namespace parityd::testing
