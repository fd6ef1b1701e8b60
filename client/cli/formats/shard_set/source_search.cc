#include "client/cli/formats/shard_set/source_search.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cli/formats/shard_set/shard_file.h"
#include "client/cli/formats/shard_set/shard_reader.h"
#include "client/cli/io/interrupts.h"
#include "common/status_macros.h"

namespace parityd::cli {
namespace {

// The limits of each stage. A trial probes one column, and runs a pass only if that is consistent.
constexpr size_t kMaxTrials = 4096;
constexpr size_t kMaxPasses = 1024;
constexpr uint64_t kMaxSearchBytes = uint64_t{32} << 30;
// A stage that is likely to succeed gets this many trials at any set size.
constexpr size_t kMinTrials = 64;
// The cost of opening a file, as bytes read.
constexpr uint64_t kOpenCostBytes = 8 << 10;

using Selection = std::vector<size_t>;

// Advances to the next sorted subset of 0 .. count-1 of the same size; false after the last.
bool AdvanceSubset(Selection& subset, size_t count) {
  for (size_t i = subset.size(); i-- > 0;) {
    if (subset[i] + (subset.size() - i) < count) {
      std::iota(subset.begin() + i, subset.end(), subset[i] + 1);
      return true;
    }
  }
  return false;
}

// Advances to the permutation with the next prefix of `length` elements; false after the last.
bool AdvancePrefix(Selection& permutation, size_t length) {
  std::reverse(permutation.begin() + length, permutation.end());
  return std::ranges::next_permutation(permutation).found;
}

Selection MakeFirstSelection(size_t size) {
  Selection selection(size);
  std::ranges::iota(selection, 0);
  return selection;
}

class SourceSearch {
 public:
  SourceSearch(const RestoreContext& context, ShardSet& set, IntegrityReport loss,
               WindowCallback consume)
      : context_(context), set_(set), report_(std::move(loss)), consume_(consume) {}

  absl::StatusOr<IntegrityReport> Run() && {
    // The cheapest stages first. Each returns immediately once the set is restored.
    RETURN_IF_ERROR(TryAssignments(NamePolicy::kTrust, /*spare_count=*/1));
    RETURN_IF_ERROR(TryAssignments(NamePolicy::kIgnore, /*spare_count=*/1));
    if (report_.has_enough_blocks) RETURN_IF_ERROR(TryExclusions());
    RETURN_IF_ERROR(TryAssignments(NamePolicy::kTrust, /*spare_count=*/0));
    RETURN_IF_ERROR(TryAssignments(NamePolicy::kIgnore, /*spare_count=*/0));
    if (report_.is_lost() && is_truncated_) {
      report_.loss_reason += "; the search for a matching subset of shards reached its limit";
    }
    return std::move(report_);
  }

 private:
  // For the index in the name of a file without a footer.
  enum class NamePolicy { kTrust, kIgnore };

  // A stale shard passes its block checksums, and Locate cannot find it with one spare shard or in
  // a code that is not MDS.
  absl::Status TryExclusions() {
    // Too few verified blocks usually mean real loss, which a large set should report promptly.
    StartStage(report_.shards_needed == 0 ? kMinTrials : 0);
    ShardSet trial = set_;
    std::vector<ShardSource*> sources;
    for (ShardSource& source : trial.sources | std::views::join) sources.push_back(&source);
    std::ranges::stable_partition(
        sources, [](const ShardSource* source) { return !source->trailer_error.empty(); });
    for (size_t size = 1; size + set_.layout.data_shards <= sources.size(); ++size) {
      Selection subset = MakeFirstSelection(size);
      do {
        if (!ShouldContinue()) return absl::OkStatus();
        for (const size_t i : subset) sources[i]->is_excluded = true;
        RETURN_IF_ERROR(TrySources(trial));
        for (const size_t i : subset) sources[i]->is_excluded = false;
      } while (AdvanceSubset(subset, sources.size()));
    }
    return absl::OkStatus();
  }

  // Assigns absent indexes to as many files without a footer as are needed to reach k shards, plus
  // `spare_count`. With a spare, the parity equations reject a wrong assignment in one column.
  absl::Status TryAssignments(NamePolicy policy, size_t spare_count) {
    ShardSet trial = set_;
    std::vector<ShardSource> files = set_.unidentified_sources;
    std::vector<uint32_t> absent_indexes;
    for (uint32_t index = 0; index < trial.sources.size(); ++index) {
      if (policy == NamePolicy::kIgnore) {
        std::erase_if(trial.sources[index],
                      [](const ShardSource& source) { return !source.is_identified; });
      }
      if (trial.sources[index].empty()) absent_indexes.push_back(index);
    }
    const auto has_index_in_name = [](const ShardSource& source) {
      return ParseShardName(source.name).has_value();
    };
    if (policy == NamePolicy::kTrust) {
      std::erase_if(files, has_index_in_name);
    } else if (std::ranges::none_of(files, has_index_in_name)) {
      return absl::OkStatus();  // The same assignments as with kTrust.
    }
    const size_t m = set_.layout.parity_shards;
    const size_t size = std::max(absent_indexes.size(), m + 1) - m + spare_count;
    if (size > std::min(files.size(), absent_indexes.size())) return absl::OkStatus();
    StartStage(kMinTrials);
    Selection file_subset = MakeFirstSelection(size);
    do {
      Selection order = MakeFirstSelection(absent_indexes.size());
      do {
        if (!ShouldContinue()) return absl::OkStatus();
        for (size_t i = 0; i < size; ++i) {
          trial.sources[absent_indexes[order[i]]] = {files[file_subset[i]]};
        }
        RETURN_IF_ERROR(TrySources(trial));
        for (size_t i = 0; i < size; ++i) trial.sources[absent_indexes[order[i]]].clear();
      } while (AdvancePrefix(order, size));
    } while (AdvanceSubset(file_subset, files.size()));
    return absl::OkStatus();
  }

  void StartStage(size_t min_trials) {
    min_trials_ = min_trials;
    trial_count_ = 0;
    pass_count_ = 0;
    cost_bytes_ = 0;
  }

  bool ShouldContinue() {
    if (!report_.is_lost()) return false;
    const bool has_budget =
        trial_count_ < min_trials_ ||
        (trial_count_ < kMaxTrials && pass_count_ < kMaxPasses && cost_bytes_ < kMaxSearchBytes);
    is_truncated_ |= !has_budget;
    return has_budget;
  }

  absl::Status TrySources(const ShardSet& trial) {
    RETURN_IF_ERROR(catcher_.CheckNotInterrupted());
    ASSIGN_OR_RETURN(const bool is_plausible, ProbeColumn(trial));
    ++trial_count_;
    if (!is_plausible) return absl::OkStatus();
    ++pass_count_;
    cost_bytes_ += (trial.layout.shard_bytes + kOpenCostBytes) * trial.layout.shard_count();
    // Without correction, the first subset to succeed contains no intact shard.
    ASSIGN_OR_RETURN(IntegrityReport report,
                     RunRestorePass(context_, trial, RestoreScope::kAllWithoutCorrection,
                                    absl::StrFormat("Trying subset %d", trial_count_), consume_));
    if (!report.is_lost()) {
      set_ = trial;
      report_ = std::move(report);
    }
    return absl::OkStatus();
  }

  // False if one column already rules `trial` out, which saves a pass over the whole set.
  absl::StatusOr<bool> ProbeColumn(const ShardSet& trial) {
    const Layout& layout = trial.layout;
    const uint64_t offset = report_.inconsistent_column.value_or(0) * layout.block_bytes();
    const uint64_t width = std::min<uint64_t>(layout.block_bytes(), layout.shard_bytes - offset);
    cost_bytes_ += (width + kOpenCostBytes) * layout.shard_count();
    std::vector<uint8_t> memory(width * layout.shard_count());
    const Window column = {memory.data(), width, layout.block_bytes(), {offset, width}};
    ASSIGN_OR_RETURN(const auto blocks, ShardReader(context_.pool, trial).ReadWindow(column));
    const std::vector<uint32_t>& present = blocks.front().indexes;
    if (present.size() <= layout.data_shards) return present.size() == layout.data_shards;
    // If the call fails, the full pass reports the error.
    return context_.coder.client
        .Verify(context_.code.code, column.GetShards<InputShard>(present), context_.coder.options())
        .value_or(true);
  }

  const RestoreContext& context_;
  ShardSet& set_;
  IntegrityReport report_;
  WindowCallback consume_;
  InterruptCatcher catcher_;
  size_t min_trials_ = 0;
  size_t trial_count_ = 0;
  size_t pass_count_ = 0;
  uint64_t cost_bytes_ = 0;
  bool is_truncated_ = false;
};

}  // namespace

absl::StatusOr<IntegrityReport> SearchSources(const RestoreContext& context, ShardSet& set,
                                              IntegrityReport loss, WindowCallback consume) {
  return SourceSearch(context, set, std::move(loss), consume).Run();
}

}  // namespace parityd::cli
