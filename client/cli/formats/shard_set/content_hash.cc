#include "client/cli/formats/shard_set/content_hash.h"

#include <bit>
#include <vector>

#include "common/status_macros.h"

namespace parityd::cli {

void ContentHasher::AddColumn(uint64_t column, std::span<const Digest> block_digests) {
  const Digest digest = Sha256::Compute(
      {reinterpret_cast<const uint8_t*>(block_digests.data()), block_digests.size_bytes()});
  const std::lock_guard lock(mutex_);
  pending_columns_[column] = digest;
  for (; const auto next = pending_columns_.extract(next_column_); ++next_column_) {
    root_.Update(next.mapped());
  }
}

absl::Status ContentHasher::AddWindow(ThreadPool& pool, const Window& window,
                                      uint32_t data_shards) {
  std::vector<Digest> digests(window.column_count() * data_shards);
  RETURN_IF_ERROR(pool.ForEach(digests.size(), [&](size_t i) {
    digests[i] = Sha256::Compute(window.block(i % data_shards, i / data_shards));
    return absl::OkStatus();
  }));
  for (size_t column = 0; column < window.column_count(); ++column) {
    AddColumn(window.first_column() + column,
              std::span(digests).subspan(column * data_shards, data_shards));
  }
  return absl::OkStatus();
}

Digest ContentHasher::Finish(uint64_t file_bytes) {
  const std::lock_guard lock(mutex_);
  return root_.Update(std::bit_cast<std::array<uint8_t, 8>>(file_bytes)).Finish();
}

}  // namespace parityd::cli
