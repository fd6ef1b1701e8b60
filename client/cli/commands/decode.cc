// parityctl decode: restores a file from its shards.
#include <fcntl.h>

#include <iostream>
#include <mutex>

#include "absl/strings/str_format.h"
#include "client/cli/command.h"
#include "client/cli/commands/priority_flag.h"
#include "client/cli/commands/report.h"
#include "client/cli/formats/shard_set/restore.h"
#include "client/cli/formats/shard_set/shard_file.h"
#include "client/cli/io/staged_file.h"
#include "common/environment.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

struct DecodeFlags {
  std::string directory;
  std::string file;
  bool force = false;
  PriorityFlag priority;

  bool is_standard_output() const { return file == "-"; }
};

absl::StatusOr<IntegrityReport> RestoreFile(const Coder& coder, ThreadPool& pool, ShardSet& set,
                                            const File& output) {
  // The kernel serializes writes to one file, and threads that wait there spin.
  std::mutex write_mutex;
  const auto write_window = [&](const Window& window) {
    const std::lock_guard lock(write_mutex);
    for (uint32_t index = 0; index < set.layout.data_shards; ++index) {
      const Extent extent = set.layout.MapToFile(index, window.extent);
      RETURN_IF_ERROR(output.WriteAt(extent.offset, window.shard(index).first(extent.bytes)));
    }
    return absl::OkStatus();
  };
  return RestoreSet(coder, pool, set, RestoreScope::kData, "Decoding", write_window);
}

absl::StatusOr<IntegrityReport> DecodeToFile(const Coder& coder, ThreadPool& pool, ShardSet& set,
                                             const DecodeFlags& flags) {
  // ResolvePath would drop such a last component.
  if (const Path name = Path(flags.file).filename(); name.empty() || name == "." || name == "..") {
    return InvalidArgument("FILE %s names a directory; expected a file name", Quote(flags.file));
  }
  RETURN_IF_ERROR(CheckNotShardOf(set.directory, flags.file));
  ASSIGN_OR_RETURN(const Path target, ResolvePath(flags.file));
  RETURN_IF_ERROR(CreateDirectories(target.parent_path()));
  ASSIGN_OR_RETURN(const auto staged,
                   StagedFile::Create(target, flags.force ? Overwrite::kYes : Overwrite::kNo));
  ASSIGN_OR_RETURN(IntegrityReport report, RestoreFile(coder, pool, set, staged->file()));
  if (report.is_lost()) return report;
  RETURN_IF_ERROR(staged->Publish(ChooseOutputPermissions({target}, ReadSetPermissions(set))));
  return report;
}

// Uses a temporary file: windows arrive out of order, and must first match the content hash.
absl::StatusOr<IntegrityReport> DecodeToStandardOutput(const Coder& coder, ThreadPool& pool,
                                                       ShardSet& set) {
  // temp_directory_path fails on an empty TMPDIR, and its error omits a missing directory's name.
  const Path directory = GetEnvironmentVariable("TMPDIR", P_tmpdir);
  ASSIGN_OR_RETURN(const File temporary_file, File::Open(directory, O_RDWR | O_TMPFILE));
  ASSIGN_OR_RETURN(IntegrityReport report, RestoreFile(coder, pool, set, temporary_file));
  if (report.is_lost()) return report;
  RETURN_IF_ERROR(temporary_file.ReadInChunks([](Bytes chunk) {
    std::cout.write(reinterpret_cast<const char*>(chunk.data()), chunk.size());
  }));
  if (!std::cout.flush()) return absl::UnavailableError("cannot write to standard output");
  return report;
}

absl::Status CheckDecodeUsage(const Context& context, const DecodeFlags& flags) {
  if (flags.is_standard_output() && context.json) {
    return absl::InvalidArgumentError("--json cannot be used when FILE is -");
  }
  return absl::OkStatus();
}

absl::StatusOr<ExitCode> RunDecode(const Context& context, const DecodeFlags& flags) {
  ASSIGN_OR_RETURN(const auto client, context.Connect());
  const Coder coder = {*client, flags.priority.value()};
  ThreadPool pool;
  ASSIGN_OR_RETURN(ShardSet set, FindSet(pool, flags.directory));
  ASSIGN_OR_RETURN(const IntegrityReport report, flags.is_standard_output()
                                                     ? DecodeToStandardOutput(coder, pool, set)
                                                     : DecodeToFile(coder, pool, set, flags));
  if (report.is_lost()) return ReportUnrestorableSet(context, set, report);
  PrintReport(context, set, report,
              {.state = "decoded",
               .summary = absl::StrFormat("%s, into %s", DescribeSet(set.layout, set.content_hash),
                                          Quote(flags.file)),
               .print_line = flags.is_standard_output() ? PrintNote : PrintLine});
  return ExitCode::kSuccess;
}

}  // namespace

Command DecodeCommand() {
  const auto flags = std::make_shared<DecodeFlags>();
  return {
      .name = "decode",
      .summary = "Restore a file from its shards",
      .examples = {"parityctl decode shards backup.tar", "parityctl decode shards - | tar -x"},
      .flags = {{"DIR", "The shard directory", &flags->directory, /*required=*/true},
                {"FILE", "The file to write, or - for standard output", &flags->file,
                 /*required=*/true},
                {"--force", "Replace FILE if it exists", &flags->force},
                flags->priority.flag()},
      .check_usage = [flags](const Context& context) { return CheckDecodeUsage(context, *flags); },
      .run = [flags](const Context& context) { return RunDecode(context, *flags); }};
}

}  // namespace parityd::cli
