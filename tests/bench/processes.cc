#include "tests/bench/processes.h"

#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/file_descriptor.h"
#include "common/rpc/grpc_workarounds.h"
#include "parityd/client.h"
#include "parityd/v1/parityd.pb.h"
#include "tests/support/wait_until.h"

namespace parityd::testing {
namespace {

namespace fs = std::filesystem;

std::string FindFreeLoopbackAddress() {
  const FileDescriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  if (bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    Fail("no loopback port is free");
  }
  return absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
}

}  // namespace

ChildProcess::ChildProcess(const std::function<void()>& body) {
  std::fflush(stdout);
  pid_ = fork();
  if (pid_ < 0) Fail("cannot fork");
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  TuneProcessForGrpc();
  body();
  std::fflush(stdout);
  std::_Exit(0);
}

ChildProcess::~ChildProcess() { Stop(SIGKILL); }

int ChildProcess::Stop(int signal) {
  if (!status_) {
    kill(pid_, signal);
    waitpid(pid_, &status_.emplace(), 0);
  }
  return *status_;
}

bool ChildProcess::HasExited() {
  if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  return status_.has_value();
}

ChildProcess::Usage ChildProcess::ReadUsage() const {
  const std::string directory = absl::StrCat("/proc/", pid_);
  Usage usage;
  std::ifstream status(directory + "/status");
  for (std::string token; status >> token;) {
    if (token == "RssAnon:") status >> usage.private_mib;
    if (token == "VmHWM:") status >> usage.peak_mib;
  }
  if (usage.private_mib == 0 || usage.peak_mib == 0) Fail("cannot read " + directory);
  usage.private_mib /= kKiB;
  usage.peak_mib /= kKiB;
  std::error_code ignored;
  usage.descriptors = static_cast<double>(
      std::distance(fs::directory_iterator(directory + "/fd", ignored), fs::directory_iterator()));
  if (clockid_t clock = 0; clock_getcpuclockid(pid_, &clock) == 0) {
    usage.cpu_seconds = ReadClock(clock);
  }
  return usage;
}

void MonitoredDaemon::Command::DeclareFlags(CLI::App& app) {
  program = fs::read_symlink("/proc/self/exe").replace_filename("parityd");
  app.add_option("--parityd", program, "Path of the daemon")->capture_default_str();
  app.add_option("flags", flags, "Daemon flags, after --");
}

MonitoredDaemon::MonitoredDaemon(Command command)
    : command_(std::move(command)),
      directory_(fs::temp_directory_path() / "parityd-XXXXXX"),
      tcp_address_(FindFreeLoopbackAddress()) {
  if (mkdtemp(directory_.data()) == nullptr) Fail("cannot create " + directory_);
  Start();
  // Print the devices, so that a missing GPU driver is noticed.
  const std::string log = ReadLog();
  for (const absl::string_view line : absl::StrSplit(log, '\n')) {
    if (absl::StrContains(line, "using ")) absl::PrintF("%s\n", line);
  }
  std::fflush(stdout);
}

MonitoredDaemon::~MonitoredDaemon() {
  process_.reset();
  std::error_code ignored;
  fs::remove_all(directory_, ignored);
}

void MonitoredDaemon::Start() {
  std::vector<std::string> command_line = {command_.program, "--listen=" + unix_address(),
                                           "--listen=" + tcp_address_};
  command_line.append_range(command_.flags);
  std::vector<char*> arguments(command_line.size() + 1);
  std::ranges::transform(command_line, arguments.begin(),
                         [](std::string& token) { return token.data(); });
  fs::remove(directory_ + "/log");
  process_.emplace([&] {
    if (std::freopen((directory_ + "/log").c_str(), "w", stderr))
      execv(arguments[0], arguments.data());
    Fail("cannot run " + command_.program);
  });
  const auto is_listening = [&] {
    CheckAlive();
    return absl::StrContains(ReadLog(), "listening on");
  };
  if (!WaitUntil(is_listening)) Fail("timed out waiting for the daemon to listen:\n" + ReadLog());
}

void MonitoredDaemon::Stop(int signal) {
  CheckAlive();
  if (process_->Stop(signal) != 0 && signal == SIGTERM)
    Fail("daemon exited with a nonzero status:\n" + ReadLog());
}

ChildProcess::Usage MonitoredDaemon::ReadUsage() {
  CheckAlive();
  return process_->ReadUsage();
}

MonitoredDaemon::Stats MonitoredDaemon::GetStats() {
  static Stats& stats = MakeProcessShared<Stats>();
  ChildProcess child([&] {
    const auto reply = Client::Connect({.address = unix_address()}).value()->GetStats().value();
    stats = {reply.memory_budget_bytes(), reply.memory_reserved_bytes(), reply.shared_regions(),
             reply.plan_cache_bytes()};
  });
  if (child.Stop(/*signal=*/0) != 0) Fail("GetStats failed:\n" + ReadLog());
  return stats;
}

std::string MonitoredDaemon::ReadLog() const {
  std::ostringstream text;
  text << std::ifstream(directory_ + "/log").rdbuf();
  return text.str();
}

void MonitoredDaemon::CheckAlive() {
  if (!process_->HasExited()) return;
  Fail(absl::StrFormat("daemon died with wait status %#x:\n%s", process_->Stop(0), ReadLog()));
}

}  // namespace parityd::testing
