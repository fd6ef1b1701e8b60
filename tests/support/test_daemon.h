// Runs the daemon inside the test process. Link parityd_server and parityd_client.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "parityd/client.h"
#include "server/daemon.h"

namespace parityd::testing {

// A new directory that the destructor removes recursively.
class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    if (!mkdtemp(path_.data())) throw std::system_error(errno, std::generic_category(), path_);
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "parityd-XXXXXX";
};

// Serves on its own Unix socket until destroyed. Throws if it cannot start.
class TestDaemon {
 public:
  explicit TestDaemon(const DeviceSetOptions& devices = {.devices = "cpu"},
                      const Daemon::Options& options = {})
      : TestDaemon(OpenDevicesTag(), DeviceSet::Open(FindOpenClDevices(), devices).value(),
                   options) {}
  // The tag disambiguates braced arguments.
  struct OpenDevicesTag {};
  TestDaemon(OpenDevicesTag /*tag*/, DeviceSet devices, const Daemon::Options& options) {
    std::vector<std::unique_ptr<Endpoint>> endpoints;
    endpoints.push_back(
        Endpoint::BindAddress(address(), /*allowed_beyond_loopback=*/false).value());
    daemon_ = Daemon::Start(std::move(endpoints), std::move(devices), options).value();
  }

  const Daemon* operator->() const { return daemon_.get(); }
  std::string address() const { return "unix:" + directory_.path() + "/socket"; }

  // `options.address` is ignored.
  std::unique_ptr<Client> Connect(ClientOptions options = {}) const {
    options.address = address();
    return Client::Connect(options).value();
  }

 private:
  TemporaryDirectory directory_;
  std::unique_ptr<Daemon> daemon_;
};

}  // namespace parityd::testing
