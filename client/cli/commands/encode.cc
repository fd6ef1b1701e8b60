// parityctl encode: splits a file into data shards and adds parity shards.
#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cli/command.h"
#include "client/cli/commands/priority_flag.h"
#include "client/cli/commands/report.h"
#include "client/cli/formats/shard_set/content_hash.h"
#include "client/cli/formats/shard_set/file_code.h"
#include "client/cli/formats/shard_set/footer.h"
#include "client/cli/formats/shard_set/shard_file.h"
#include "client/cli/formats/shard_set/shard_writer.h"
#include "client/cli/io/coder.h"
#include "client/cli/io/input_file.h"
#include "client/cli/io/pipeline.h"
#include "client/cli/io/staged_directory.h"
#include "common/isal_vandermonde.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

struct EncodeFlags {
  std::string file;
  std::string directory;
  Code code = {"leopard16"};
  bool raw = false;
  bool force = false;
  PriorityFlag priority;
};

absl::Status ReadDataShards(ThreadPool& pool, InputFile& input, const Layout& layout,
                            const Window& window) {
  return pool.ForEach(layout.data_shards, [&](size_t index) {
    const Extent extent = layout.MapToFile(index, window.extent);
    std::ranges::fill(window.shard(index).subspan(extent.bytes), 0);
    return input.ReadAt(extent.offset, window.shard(index).first(extent.bytes));
  });
}

absl::Status ComputeParity(const Coder& coder, const Code& code, const Window& window) {
  std::vector<Bytes> data(code.data_shards);
  std::vector<MutableBytes> parity(code.parity_shards);
  for (uint32_t i = 0; i < data.size(); ++i) data[i] = window.shard(i);
  for (uint32_t i = 0; i < parity.size(); ++i) parity[i] = window.shard(code.data_shards + i);
  return ToRestartableError(coder.client.Encode(code, data, parity, coder.options()));
}

// Returns the content hash, unless the shards are raw.
absl::StatusOr<std::optional<Digest>> WriteShards(const Coder& coder, const Code& code,
                                                  InputFile& input, ShardWriter::Options options,
                                                  const Permissions& permissions) {
  const Layout layout = options.layout;
  const bool raw = options.raw;
  for (uint32_t index = 0; index < layout.shard_count(); ++index) {
    options.outputs.push_back({index, FormatShardName(index), permissions});
  }
  ThreadPool pool;
  ASSIGN_OR_RETURN(const ShardWriter writer, ShardWriter::Create(pool, std::move(options)));
  std::optional<ContentHasher> hasher;
  const auto restart = [&] {
    hasher.emplace();
    input.Restart();
  };
  const auto encode_window = [&](const Window& window) {
    RETURN_IF_ERROR(ReadDataShards(pool, input, layout, window));
    if (!raw) RETURN_IF_ERROR(hasher->AddWindow(pool, window, layout.data_shards));
    RETURN_IF_ERROR(ComputeParity(coder, code, window));
    return writer.WriteWindow(window);
  };
  restart();
  RETURN_IF_ERROR(
      ForEachWindow(coder.client, layout.dimensions(), "Encoding", encode_window, restart));
  RETURN_IF_ERROR(input.CheckUnchanged(pool));
  const auto content_hash = raw ? std::nullopt : std::optional(hasher->Finish(layout.file_bytes));
  RETURN_IF_ERROR(writer.Finish(content_hash));
  return content_hash;
}

absl::StatusOr<ExitCode> RunEncode(const Context& context, const EncodeFlags& flags) {
  ASSIGN_OR_RETURN(const auto client, context.Connect());
  ASSIGN_OR_RETURN(const FileCode file_code, LookUpCode(*client, flags.code));
  const Code& code = file_code.code;
  RETURN_IF_ERROR(CheckWithinPlanningLimit(code));
  if (!file_code.mds) {
    if (code.name == kIsalVandermondeName && !flags.force) {
      return InvalidArgument(
          "%s is not MDS: some losses of %d shards are unrecoverable; use --code=isal-cauchy8, "
          "at most 3 parity shards, or --force",
          DescribeCode(code), code.parity_shards);
    }
    PrintNote(absl::StrFormat(
        "%s is not MDS: a rare loss of both data and parity is unrecoverable from %d shards",
        code.name, code.data_shards));
  }
  RETURN_IF_ERROR(CheckNotShardOf(flags.directory, flags.file));

  // Before the input is opened: this moves back the files that a killed run displaced.
  ASSIGN_OR_RETURN(const Path directory, ResolvePath(flags.directory));
  ASSIGN_OR_RETURN(const auto staged,
                   StagedDirectory::Create(
                       directory, flags.force ? Overwrite::kYes : Overwrite::kNo, IsShardFile));
  ASSIGN_OR_RETURN(const auto input, InputFile::Open(flags.file));
  const uint32_t multiple =
      flags.raw ? file_code.shard_bytes_multiple : GetPayloadMultiple(file_code);
  const Layout layout = {code.name, code.data_shards, code.parity_shards, input->size(),
                         ComputeShardBytes(input->size(), code.data_shards, multiple)};
  RETURN_IF_ERROR(CheckLayout(layout));

  const Permissions permissions = ChooseOutputPermissions(
      staged->old_shards(), ReadCommonPermissions({flags.file}).value_or(Permissions()));
  ASSIGN_OR_RETURN(
      const auto content_hash,
      WriteShards({*client, flags.priority.value()}, code, *input,
                  {.directory = staged->path(), .layout = layout, .raw = flags.raw}, permissions));
  RETURN_IF_ERROR(staged->Publish(GetDirectoryPermissions(permissions)));

  if (context.json) {
    PrintJson(Json{{"state", "encoded"},
                   {"set", SetToJson(layout, content_hash)},
                   {"file_bytes", layout.file_bytes},
                   {"mds", file_code.mds}});
  } else {
    PrintLine(absl::StrFormat("encoded: %s, into %d shards in %s",
                              DescribeSet(layout, content_hash), layout.shard_count(),
                              Quote(flags.directory)));
  }
  return ExitCode::kSuccess;
}

}  // namespace

Command EncodeCommand() {
  const auto flags = std::make_shared<EncodeFlags>();
  return {.name = "encode",
          .summary = "Split a file into data shards and add parity shards",
          .examples = {"parityctl encode backup.tar shards --data=10 --parity=4",
                       "parityctl encode object raw --data=6 --parity=3 --code=isal-cauchy8 --raw"},
          .flags = {{"FILE", "The file to encode", &flags->file, /*required=*/true},
                    {"DIR", "The shard directory", &flags->directory, /*required=*/true},
                    {"--data", "The number of data shards", &flags->code.data_shards,
                     /*required=*/true},
                    {"--parity", "The number of parity shards", &flags->code.parity_shards,
                     /*required=*/true},
                    {"--code", "A code from 'parityctl codes'", Trimmed{&flags->code.name}},
                    {"--raw", "Write shards without trailers", &flags->raw},
                    {"--force",
                     "Replace the shards in DIR, and allow a non-MDS shape of isal-vandermonde8",
                     &flags->force},
                    flags->priority.flag()},
          .run = [flags](const Context& context) { return RunEncode(context, *flags); }};
}

}  // namespace parityd::cli
