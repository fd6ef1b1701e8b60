// A progress line on standard error, shown only on a terminal.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>

namespace parityd::cli {

// Thread-safe.
class Progress {
 public:
  Progress(std::string activity, uint64_t total_bytes);
  // Erases the line.
  ~Progress();

  void Advance(uint64_t bytes);

 private:
  const bool is_terminal_;
  const std::string activity_;
  const uint64_t total_bytes_;
  std::mutex mutex_;
  uint64_t completed_bytes_ = 0;
  int displayed_percent_ = -1;
};

}  // namespace parityd::cli
