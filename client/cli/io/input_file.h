// A source file that must not change while it is read.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "client/cli/io/file.h"
#include "client/cli/io/thread_pool.h"

namespace parityd::cli {

class InputFile {
 public:
  // INVALID_ARGUMENT unless `path` is a regular file.
  static absl::StatusOr<std::unique_ptr<InputFile>> Open(const std::string& path);

  uint64_t size() const { return initial_metadata_.st_size; }

  // Thread-safe. Each byte must be read exactly once, in any order, after Open or Restart.
  absl::Status ReadAt(uint64_t offset, MutableBytes bytes);
  void Restart() { crc_ = 0; }

  // ABORTED unless the bytes that were read are one version of the file. Rereads the file unless
  // its metadata rules out a write.
  absl::Status CheckUnchanged(ThreadPool& pool);

 private:
  InputFile(File file, const struct stat& metadata);

  File file_;
  const struct stat initial_metadata_;
  const bool ctime_reveals_writes_;
  std::atomic<uint32_t> crc_ = 0;  // The file's CRC32C, once every byte has been read.
};

}  // namespace parityd::cli
