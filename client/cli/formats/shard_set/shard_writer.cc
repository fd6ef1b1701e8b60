#include "client/cli/formats/shard_set/shard_writer.h"

#include <fcntl.h>

#include "client/cli/formats/shard_set/footer.h"
#include "common/crc32c.h"
#include "common/status_macros.h"

namespace parityd::cli {

absl::StatusOr<ShardWriter> ShardWriter::Create(ThreadPool& pool, Options options) {
  constexpr int kFlags = O_WRONLY | O_NOFOLLOW;
  std::vector<std::string> names;
  for (const Output& output : options.outputs) {
    RETURN_IF_ERROR(File::Open(options.directory / output.name, kFlags | O_CREAT).status());
    names.push_back(output.name);
  }
  FilePool files(options.directory, std::move(names), kFlags);
  return ShardWriter(pool, std::move(options), std::move(files));
}

absl::Status ShardWriter::WriteWindow(const Window& window) const {
  return ForEachFile([&](const Output& output, const File& file) {
    RETURN_IF_ERROR(file.WriteAt(window.extent.offset, window.shard(output.index)));
    if (options_.raw) return absl::OkStatus();
    std::vector<BlockChecksum> checksums(window.column_count());
    for (size_t column = 0; column < checksums.size(); ++column) {
      checksums[column] = Crc32c(window.block(output.index, column));
    }
    return file.WriteAt(options_.layout.checksum_offset(window.first_column()),
                        {reinterpret_cast<const uint8_t*>(checksums.data()),
                         checksums.size() * sizeof(BlockChecksum)});
  });
}

absl::Status ShardWriter::Finish(const std::optional<Digest>& content_hash) const {
  RETURN_IF_ERROR(ForEachFile([&](const Output& output, const File& file) {
    if (!options_.raw) {
      RETURN_IF_ERROR(
          file.WriteAt(options_.layout.footer_offset(),
                       SerializeFooter({options_.layout, content_hash.value(), output.index})));
    }
    return ApplyPermissions(file, output.permissions);
  }));
  // syncfs replaces one journal commit per file with a single one. It does nothing on most FUSE
  // mounts, so each file is still synced. The first file has been open since before the first
  // write, so its syncfs reports every writeback error.
  constexpr size_t kMaxFilesWithoutSyncfs = 256;
  if (options_.outputs.size() > kMaxFilesWithoutSyncfs) {
    RETURN_IF_ERROR(files_.UseFile(0, [](const File& file) { return file.SyncFileSystem(); }));
  }
  return pool_.ForEach(options_.outputs.size(), [&](size_t i) { return files_.SyncFile(i); });
}

absl::Status ShardWriter::ForEachFile(
    absl::FunctionRef<absl::Status(const Output&, const File&)> use) const {
  return pool_.ForEach(options_.outputs.size(), [&](size_t i) {
    return files_.UseFile(i, [&](const File& file) { return use(options_.outputs[i], file); });
  });
}

}  // namespace parityd::cli
