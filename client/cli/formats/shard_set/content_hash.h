// The content hash: a SHA-256 tree over the data blocks, then over the columns.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>

#include "client/cli/io/sha256.h"
#include "client/cli/io/thread_pool.h"
#include "client/cli/io/window.h"

namespace parityd::cli {

// Thread-safe. Columns may be added in any order.
class ContentHasher {
 public:
  // `block_digests` holds the SHA-256 of each data block of the column.
  void AddColumn(uint64_t column, std::span<const Digest> block_digests);
  absl::Status AddWindow(ThreadPool& pool, const Window& window, uint32_t data_shards);

  // Call once, after adding every column.
  Digest Finish(uint64_t file_bytes);

 private:
  std::mutex mutex_;
  Sha256 root_;
  uint64_t next_column_ = 0;
  std::map<uint64_t, Digest> pending_columns_;
};

}  // namespace parityd::cli
