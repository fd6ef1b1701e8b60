#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>

#include "client/cli/formats/shard_set/shard_file.h"
#include "client/cli/io/input_file.h"
#include "client/cli/io/staged_directory.h"
#include "client/cli/io/staged_file.h"
#include "client/cli/output.h"
#include "tests/cli/directory_fixture.h"

namespace parityd::cli {
namespace {

using Staging = DirectoryFixture;

TEST_F(Staging, RejectsASecondWriter) {
  const auto file = StagedFile::Create(directory_ / "file", Overwrite::kNo).value();
  EXPECT_TRUE(absl::IsAborted(StagedFile::Create(directory_ / "file", Overwrite::kYes).status()));
  EXPECT_TRUE(file->Publish({}).ok());

  const Path target = directory_ / "shards";
  const auto shards = StagedDirectory::Create(target, Overwrite::kNo, IsShardFile).value();
  EXPECT_TRUE(
      absl::IsAborted(StagedDirectory::Create(target, Overwrite::kYes, IsShardFile).status()));
  EXPECT_TRUE(shards->Publish(GetDirectoryPermissions({})).ok());
}

TEST_F(Staging, DoesNotOverwriteAConcurrentlyCreatedFile) {
  auto staged = StagedFile::Create(directory_ / "file", Overwrite::kNo).value();
  ASSERT_TRUE(File::Open(directory_ / "file", O_WRONLY | O_CREAT).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(staged->Publish({})));
  staged.reset();
  EXPECT_EQ(ListDirectory(directory_).value(), std::vector<std::string>{"file"});
}

using Input = DirectoryFixture;

// A write to an already dirty page of a shared mapping updates no timestamp.
TEST_F(Input, DetectsAWriteThroughAMapping) {
  const File file = File::Open(directory_ / "file", O_RDWR | O_CREAT).value();
  std::array<uint8_t, 100> bytes = {};
  ASSERT_TRUE(file.WriteAt(0, bytes).ok());
  void* mapping = mmap(nullptr, bytes.size(), PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  ASSERT_NE(mapping, MAP_FAILED);
  *static_cast<uint8_t*>(mapping) = 1;

  ThreadPool pool;
  const auto input = InputFile::Open(file.path()).value();
  ASSERT_TRUE(input->ReadAt(30, MutableBytes(bytes).subspan(30)).ok());
  ASSERT_TRUE(input->ReadAt(0, MutableBytes(bytes).first(30)).ok());
  EXPECT_TRUE(input->CheckUnchanged(pool).ok());
  *static_cast<uint8_t*>(mapping) = 2;
  EXPECT_TRUE(absl::IsAborted(input->CheckUnchanged(pool)));
  munmap(mapping, bytes.size());
}

TEST(RestrictPermissions, GrantsGroupAccessOnlyToTheSameGroup) {
  const Permissions source = {.mode = 0640, .owner = 1, .group = 10};
  EXPECT_EQ(RestrictPermissions({.mode = 0664, .group = 10}, source).mode, 0640);
  EXPECT_EQ(RestrictPermissions({.mode = 0664, .group = 11}, source).mode, 0600);
  EXPECT_EQ(RestrictPermissions({.mode = 0664}, source).group, 10);
  // Members of group 10 would become "others".
  EXPECT_EQ(RestrictPermissions({.mode = 0644, .group = 11}, {.mode = 0604, .group = 10}).mode,
            0600);
}

TEST(RestrictPermissions, KeepsAnotherOwnerOnlyForAPublicSource) {
  const Permissions replaced = {.mode = 0755, .owner = 2, .group = 10};
  EXPECT_EQ(RestrictPermissions(replaced, {.mode = 0600, .owner = 1}).owner, std::nullopt);
  const Permissions result = RestrictPermissions(replaced, {.mode = 0644, .owner = 1});
  EXPECT_EQ(result.owner, 2);
  EXPECT_EQ(result.mode, 0755);
}

TEST(Text, EscapesNamesAndFormatsSizes) {
  EXPECT_EQ(Quote("été \n\x1b\xff"), "\"été \\n\\u001b\uFFFD\"");
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(3 << 29), "1.5 GiB");
}

TEST(ThreadPool, RunsEveryStepOfConcurrentLoopsOnce) {
  ThreadPool pool;
  std::vector<std::atomic<int>> call_counts(10007);
  const auto run_loop = [&] {
    return pool.ForEach(call_counts.size(), [&](size_t i) {
      ++call_counts[i];
      return absl::OkStatus();
    });
  };
  auto other = std::async(std::launch::async, run_loop);
  EXPECT_TRUE(run_loop().ok());
  EXPECT_TRUE(other.get().ok());
  EXPECT_EQ(std::count(call_counts.begin(), call_counts.end(), 2), call_counts.size());
}

TEST(ThreadPool, ReportsAFailedStep) {
  const absl::Status failure = absl::DataLossError("step 700");
  EXPECT_EQ(
      ThreadPool().ForEach(1000, [&](size_t i) { return i == 700 ? failure : absl::OkStatus(); }),
      failure);
}

}  // namespace
}  // namespace parityd::cli
