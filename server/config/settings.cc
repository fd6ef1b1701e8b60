#include "server/config/settings.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/environment.h"
#include "common/rpc/address.h"
#include "common/units.h"
#include "server/config/config_file.h"

namespace parityd {
namespace {

constexpr char kFooter[] =
    R"(Flags override environment variables such as PARITYD_METRICS_LISTEN, which override
config file entries such as: metrics-listen = "127.0.0.1:9316"

Examples:
  Serve this host, with shared memory and metrics:
    parityd --listen=unix:/run/parityd/socket --metrics-listen=127.0.0.1:9316
  Serve remote clients with mutual TLS, and require a GPU:
    parityd --listen=0.0.0.0:7316 --devices=gpu \
      --tls-cert=tls.crt --tls-key=tls.key --tls-client-ca=ca.crt
  Check the settings and devices:
    parityd --check)";

std::string GetDefaultCacheDirectory() {
  for (const auto& [variable, suffix] :
       {std::pair{"XDG_CACHE_HOME", "/parityd"}, {"HOME", "/.cache/parityd"}}) {
    if (const std::string directory = GetEnvironmentVariable(variable); !directory.empty())
      return directory + suffix;
  }
  return "";
}

// After "--kernel-cache=" with no value, CLI11 takes the next flag for the path. No shell expands
// the "~" after an equals sign, or in a file.
std::string ExpandPath(const std::string& path) {
  if (path.starts_with("--")) throw CLI::ValidationError("expected a path, got \"" + path + "\"");
  if (!path.starts_with("~/")) return path;
  const std::string home = GetEnvironmentVariable("HOME");
  if (home.empty()) throw CLI::ValidationError("cannot expand \"" + path + "\": HOME is not set");
  return home + path.substr(1);
}

CLI::Option* AddPathOption(CLI::App& app, const char* flag, std::string& path, const char* help) {
  return app.add_option(flag, path, help)->type_name("FILE")->transform(ExpandPath);
}

void AddSizeOption(CLI::App& app, const char* flag, uint64_t& bytes, const char* help) {
  const auto parse = [flag, &bytes](const std::string& text) {
    const std::optional<uint64_t> size = ParseSize(text);
    if (!size)
      throw CLI::ValidationError(flag, absl::StrCat("\"", text, "\" is not ", kSizeExample));
    bytes = *size;
  };
  app.add_option_function<std::string>(flag, parse, help)->type_name("SIZE");
}

// CLI11's own conversion would parse 010 as octal.
CLI::Option* AddCountOption(CLI::App& app, const char* flag, int& count, int max_count,
                            const char* help) {
  const auto parse = [flag, max_count, &count](const std::string& text) {
    if (!absl::SimpleAtoi(text, &count) || count < 1 || count > max_count) {
      throw CLI::ValidationError(
          flag, absl::StrCat("\"", text, "\" is not a number from 1 to ", max_count));
    }
  };
  return app.add_option_function<std::string>(flag, parse, help)->type_name("NUMBER");
}

void AddDurationOption(CLI::App& app, const char* flag, absl::Duration& duration,
                       absl::Duration min_duration, const char* help) {
  // Only a setting whose default is infinite accepts "inf".
  const absl::Duration max_duration = std::max(duration, absl::Hours(24));
  const auto parse = [flag, min_duration, max_duration, &duration](const std::string& text) {
    const auto reject = [&](const std::string& expected) {
      throw CLI::ValidationError(flag, absl::StrCat("got \"", text, "\"; expected ", expected));
    };
    const std::optional<absl::Duration> parsed = ParseTime(text);
    if (!parsed) reject(kTimeExample);
    if (*parsed < min_duration) reject("at least " + absl::FormatDuration(min_duration));
    if (*parsed > max_duration) reject("at most " + absl::FormatDuration(max_duration));
    duration = *parsed;
  };
  app.add_option_function<std::string>(flag, parse, help)
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(duration));
}

template <typename T>
CLI::Option* AddChoiceOption(CLI::App& app, const char* flag, T& value,
                             const std::vector<std::pair<std::string, T>>& choices,
                             const char* help) {
  const auto choose = [&value, choices](const std::string& selected) {
    for (const auto& [name, choice_value] : choices) {
      if (name == selected) value = choice_value;
    }
  };
  return app.add_option_function<std::string>(flag, choose, help)
      ->transform(CLI::IsMember(choices, CLI::ignore_case));
}

void DeclareNetworkFlags(CLI::App& app, Settings& settings) {
  Daemon::Options& daemon = settings.daemon;
  app.option_defaults()->group("Network");
  app.add_option("--listen", settings.listen, "HOST:PORT or unix:PATH; repeatable")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_option("--also-listen", settings.also_listen, "Addresses in addition to --listen")
      ->type_name("ADDRESS");
  AddChoiceOption(app, "--socket-mode", daemon.socket_mode,
                  {{"600", 0600}, {"660", 0660}, {"666", 0666}}, "File mode of the Unix sockets")
      ->default_str("600");
  AddPathOption(app, "--tls-cert", daemon.tls.cert_file,
                "Certificate chain (PEM) for TCP addresses");
  AddPathOption(app, "--tls-key", daemon.tls.key_file, "Private key (PEM) for --tls-cert");
  AddPathOption(app, "--tls-client-ca", daemon.tls.client_ca_file,
                "Require client certificates signed by these CAs (PEM)");
  app.add_flag("--insecure", settings.insecure,
               "Allow non-loopback addresses without --tls-client-ca");
  AddCountOption(app, "--max-connections", daemon.max_connections, 1'000'000,
                 "Maximum number of open connections")
      ->default_str(absl::StrCat(daemon.max_connections));
  AddDurationOption(app, "--max-connection-age", daemon.max_connection_age, absl::Seconds(1),
                    "Close connections at this age, so that clients discover new daemons");
  AddDurationOption(app, "--drain-delay", daemon.drain_delay, absl::ZeroDuration(),
                    "At shutdown, report not ready but accept calls for this long");
}

void DeclareDeviceFlags(CLI::App& app, Settings& settings) {
  OpenClOptions& opencl = settings.device_set.opencl;
  ServerResources::Options& resources = settings.daemon.resources;
  app.option_defaults()->group("Devices and memory");
  app.add_option("--devices", settings.device_set.devices,
                 "auto[,cpu], gpu[,cpu], cpu, or IDs such as opencl:0,opencl:1")
      ->capture_default_str();
  AddCountOption(app, "--cpu-threads", settings.device_set.cpu_threads, 1024,
                 "Threads of the CPU device (default: one per usable CPU)");
  AddSizeOption(app, "--memory", resources.memory_bytes,
                "Host memory budget, such as 8GiB (default: 25% of usable memory)");
  AddSizeOption(app, "--device-memory", opencl.memory_bytes,
                "Memory pool on each OpenCL device (default: 25%, up to 12GiB)");
  opencl.cache_directory = GetDefaultCacheDirectory();
  app.add_option_function<std::string>(
         "--kernel-cache",
         [&](const std::string& directory) {
           opencl.cache_directory = absl::AsciiStrToLower(directory) == "none" ? "" : directory;
         },
         "Directory for compiled kernels, or none (default: ~/.cache/parityd)")
      ->type_name("DIR")
      ->transform(ExpandPath);
  AddDurationOption(app, "--watchdog", resources.scheduler.watchdog, absl::Milliseconds(1),
                    "Treat a device as hung when a batch is this much overdue");
  app.add_flag_function(
      "--no-batching", [&](int64_t flag_count) { resources.scheduler.batching = flag_count <= 0; },
      "Launch each job separately, to measure the gain from batching");
}

void DeclareMonitoringFlags(CLI::App& app, Settings& settings) {
  using enum LogOptions::Format;
  using namespace spdlog::level;
  app.option_defaults()->group("Monitoring");
  app.add_option("--metrics-listen", settings.metrics_listen,
                 "Serve /metrics, /livez and /readyz over plain HTTP")
      ->type_name("HOST:PORT");
  AddChoiceOption(app, "--log-format", settings.log.format,
                  {{"auto", kAuto}, {"text", kText}, {"json", kJson}},
                  "auto is text on a terminal and JSON lines elsewhere")
      ->default_str("auto");
  AddChoiceOption(app, "--log-level", settings.log.level,
                  {{"debug", debug}, {"info", info}, {"warning", warn}, {"error", err}},
                  "Minimum severity to log")
      ->default_str("info");
  app.add_flag("--profile", settings.device_set.opencl.profile,
               "Time uploads, kernels and downloads, for `parityctl stats`");
}

bool IsListOption(const CLI::Option& option) { return option.get_items_expected_max() > 1; }

// Sets an option as its flag would, so that all sources share one validation. Errors name `source`.
void ApplyValues(CLI::App& app, const CLI::Option& option, const std::vector<std::string>& values,
                 const std::string& source) {
  if (values.size() > 1 && !IsListOption(option)) {
    throw CLI::ConfigError(absl::StrCat(source, " has ", values.size(), " values; expected 1"));
  }
  if (values.empty() || std::ranges::contains(values, "")) {
    throw CLI::ConfigError(source + " has no value");
  }
  std::vector<std::string> reversed_arguments;
  for (auto value = values.rbegin(); value != values.rend(); ++value) {
    reversed_arguments.push_back(absl::StrCat("--", option.get_single_name(), "=", *value));
  }
  try {
    app.parse(reversed_arguments);
  } catch (const CLI::ParseError& error) {
    throw CLI::ConfigError(absl::StrCat(source, ": ", error.what()));
  }
}

void ApplyConfigFile(CLI::App& app, const std::string& path) {
  const auto entries = ReadConfigFile(path);
  if (!entries.ok()) throw CLI::ConfigError(std::string(entries.status().message()));
  for (const auto& [key, values] : *entries) {
    const std::string source = absl::StrCat(path, ": \"", key, "\"");
    const CLI::Option* option = app.get_option_no_throw("--" + key);
    if (option == nullptr || !option->get_configurable()) {
      throw CLI::ConfigError(source + " is not a setting");
    }
    ApplyValues(app, *option, values, source);
  }
}

void ApplyEnvironment(CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string variable = absl::AsciiStrToUpper(
        absl::StrReplaceAll("parityd-" + option->get_single_name(), {{"-", "_"}}));
    if (!option->get_configurable()) continue;
    const std::string text = GetEnvironmentVariable(variable);
    std::vector<std::string> values = {text};
    if (IsListOption(*option)) values = absl::StrSplit(text, ',');
    // An environment file with CRLF line endings leaves a CR on each value.
    for (std::string& value : values) absl::StripAsciiWhitespace(&value);
    std::erase(values, "");
    if (!values.empty()) ApplyValues(app, *option, values, variable);
  }
}

}  // namespace

// The container's entry point adds a socket that `listen` may also name, as unix: or unix://.
std::vector<std::string> Settings::GetListenAddresses() const {
  std::vector<std::string> addresses = also_listen;
  std::erase_if(addresses, [&](const std::string& address) {
    return std::ranges::contains(listen, MakeGrpcTarget(address), MakeGrpcTarget);
  });
  addresses.append_range(listen);
  return addresses;
}

DeviceSetOptions Settings::GetDeviceSetOptions() const {
  DeviceSetOptions options = device_set;
  uint64_t& host_pool_bytes = options.opencl.max_default_host_pool_bytes;
  host_pool_bytes = std::min(host_pool_bytes, daemon.resources.GetMemoryBytes() / 4);
  return options;
}

std::variant<Settings, int> ReadSettings(int argc, const char* const* argv) {
  Settings settings;
  std::string config_file;
  CLI::App app("Serves Reed-Solomon erasure coding from GPUs over gRPC.", "parityd");
  app.footer(kFooter);
  app.set_version_flag("--version", "parityd " PARITYD_VERSION);
  AddPathOption(app, "--config", config_file, "Read settings from this TOML file")
      ->envname("PARITYD_CONFIG")
      ->transform(
          [](const std::string& path) { return std::string(absl::StripAsciiWhitespace(path)); })
      ->configurable(false);
  app.add_flag("--check", settings.check, "Check the settings and devices, print a report and exit")
      ->configurable(false);
  DeclareNetworkFlags(app, settings);
  DeclareDeviceFlags(app, settings);
  DeclareMonitoringFlags(app, settings);
  try {
    // CLI11 would let the file override the environment, so the sources are parsed in order of
    // increasing precedence. The first pass only finds --config.
    app.parse(argc, argv);
    if (!config_file.empty()) ApplyConfigFile(app, std::string(config_file));
    ApplyEnvironment(app);
    app.parse(argc, argv);
    if (const absl::Status status = settings.daemon.tls.CheckComplete(); !status.ok()) {
      throw CLI::ValidationError(std::string(status.message()));
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  return settings;
}

}  // namespace parityd
