#include "client/cli/io/progress.h"

#include <unistd.h>

#include <iostream>

#include "absl/strings/str_format.h"
#include "client/cli/output.h"

namespace parityd::cli {
namespace {

constexpr char kEraseLine[] = "\r\033[K";

}  // namespace

Progress::Progress(std::string activity, uint64_t total_bytes)
    : is_terminal_(IsSmartTerminal(STDERR_FILENO)),
      activity_(std::move(activity)),
      total_bytes_(total_bytes) {
  Advance(0);
}

Progress::~Progress() {
  if (is_terminal_) std::cerr << kEraseLine;
}

void Progress::Advance(uint64_t bytes) {
  if (!is_terminal_) return;
  const std::lock_guard lock(mutex_);
  completed_bytes_ += bytes;
  const auto percent = static_cast<int>(100.0 * completed_bytes_ / total_bytes_);
  if (percent == displayed_percent_) return;
  displayed_percent_ = percent;
  std::cerr << absl::StrFormat("%s%s: %d%% of %s", kEraseLine, activity_, percent,
                               FormatBytes(total_bytes_));
}

}  // namespace parityd::cli
