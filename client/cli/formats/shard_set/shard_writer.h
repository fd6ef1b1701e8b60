// Writes new shard files, window by window.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/formats/shard_set/layout.h"
#include "client/cli/io/file_pool.h"
#include "client/cli/io/permissions.h"
#include "client/cli/io/sha256.h"
#include "client/cli/io/thread_pool.h"

namespace parityd::cli {

class ShardWriter {
 public:
  struct Output {
    uint32_t index = 0;
    std::string name;  // Absolute, or relative to Options::directory. Absent or empty on disk.
    Permissions permissions;
  };
  struct Options {
    Path directory;
    Layout layout;
    std::vector<Output> outputs;
    bool raw = false;  // Omits the trailers.
  };

  // The files are accessible only to their owner until Finish. `pool` must outlive the writer.
  static absl::StatusOr<ShardWriter> Create(ThreadPool& pool, Options options);

  // Thread-safe. Windows may be written in any order, and more than once.
  absl::Status WriteWindow(const Window& window) const;

  // Writes the footers unless the shards are raw, applies the permissions and syncs the files.
  absl::Status Finish(const std::optional<Digest>& content_hash) const;

 private:
  ShardWriter(ThreadPool& pool, Options options, FilePool files)
      : pool_(pool), options_(std::move(options)), files_(std::move(files)) {}

  absl::Status ForEachFile(absl::FunctionRef<absl::Status(const Output&, const File&)> use) const;

  ThreadPool& pool_;
  Options options_;
  FilePool files_;
};

}  // namespace parityd::cli
