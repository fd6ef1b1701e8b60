// A test fixture with an empty temporary directory.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "client/cli/io/file.h"

namespace parityd::cli {

class DirectoryFixture : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "cli_test.XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    directory_ = pattern;
  }
  void TearDown() override { EXPECT_TRUE(RemoveRecursively(directory_).ok()); }

  Path directory_;
};

}  // namespace parityd::cli
