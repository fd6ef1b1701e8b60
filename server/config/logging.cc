#include "server/config/logging.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/terminal.h"

#ifdef PARITYD_GRPC_LOGS_THROUGH_ABSEIL
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#else
#include <grpc/support/log.h>
#endif

namespace parityd {
namespace {

// "%*" is the escaped message.
constexpr char kTextPattern[] = "[%Y-%m-%d %H:%M:%S.%e] [%n] [%^%l%$] %*";
constexpr char kJsonPattern[] =
    R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l","source":"%n","message":%*})";

std::string ToJsonString(std::string_view message) {
  return nlohmann::json(message).dump(-1, ' ', /*ensure_ascii=*/false,
                                      nlohmann::json::error_handler_t::replace);
}

class EscapedMessage final : public spdlog::custom_flag_formatter {
 public:
  explicit EscapedMessage(bool json) : json_(json) {}

  void format(const spdlog::details::log_msg& record, const std::tm&,
              spdlog::memory_buf_t& line) override {
    const std::string_view message(record.payload.data(), record.payload.size());
    line.append(json_ ? ToJsonString(message) : EscapeControls(message));
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<EscapedMessage>(json_);
  }

 private:
  const bool json_;
};

std::unique_ptr<spdlog::formatter> MakeFormatter(bool json) {
  auto formatter = std::make_unique<spdlog::pattern_formatter>(
      json ? spdlog::pattern_time_type::utc : spdlog::pattern_time_type::local);
  formatter->add_flag<EscapedMessage>('*', json).set_pattern(json ? kJsonPattern : kTextPattern);
  return formatter;
}

// Never destroyed, because gRPC's threads may log while the process exits.
spdlog::logger& GetGrpcLogger() {
  static auto* const logger = new auto(spdlog::default_logger()->clone("grpc"));
  return **logger;
}

#ifdef PARITYD_GRPC_LOGS_THROUGH_ABSEIL
void CaptureGrpcMessages() {
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      const absl::LogSeverity severity = entry.log_severity();
      GetGrpcLogger().log(severity >= absl::LogSeverity::kError     ? spdlog::level::err
                          : severity == absl::LogSeverity::kWarning ? spdlog::level::warn
                                                                    : spdlog::level::debug,
                          "{}", std::string(entry.text_message()));
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  absl::AddLogSink(new Sink);
}
#else
void CaptureGrpcMessages() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    const bool error = entry->severity == GPR_LOG_SEVERITY_ERROR;
    GetGrpcLogger().log(error ? spdlog::level::err : spdlog::level::debug, "{}", entry->message);
  });
}
#endif

}  // namespace

void StartLogging(const LogOptions& options) {
  using enum LogOptions::Format;
  const bool json = options.format == kAuto ? isatty(STDERR_FILENO) == 0 : options.format == kJson;

  const auto logger = std::make_shared<spdlog::logger>(
      "parityd",
      std::make_shared<spdlog::sinks::stderr_color_sink_mt>(
          ShouldUseColor(STDERR_FILENO) ? spdlog::color_mode::always : spdlog::color_mode::never));
  logger->set_formatter(MakeFormatter(json));
  logger->set_level(options.level);
  spdlog::set_default_logger(logger);
  GetGrpcLogger();
  CaptureGrpcMessages();
}

void SwitchToTextLogs() { spdlog::default_logger()->set_formatter(MakeFormatter(/*json=*/false)); }

}  // namespace parityd
