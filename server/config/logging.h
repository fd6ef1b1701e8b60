#pragma once

#include <spdlog/common.h>

namespace parityd {

struct LogOptions {
  enum class Format { kAuto, kText, kJson };

  Format format = Format::kAuto;  // Text on a terminal and JSON elsewhere.
  spdlog::level::level_enum level = spdlog::level::info;
};

// Sends spdlog's default logger and gRPC's messages to standard error, one escaped line per
// message. Call it before any other thread starts.
void StartLogging(const LogOptions& options);

// Changes the format of subsequent messages.
void SwitchToTextLogs();

}  // namespace parityd
