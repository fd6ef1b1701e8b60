#include "client/cli/formats/shard_set/code_candidates.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <span>

#include "client/cli/formats/shard_set/shard_reader.h"
#include "client/cli/formats/shard_set/window_solver.h"
#include "common/status_macros.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::cli {
namespace {

// A shard size that every code allows.
constexpr uint64_t kSampleBytes = 64;

struct CodeCandidate {
  Code code;
  std::atomic<bool> is_refuted = false;
  std::atomic<bool> differs_from_own_code = false;
  std::atomic<bool> rebuilds_differently = false;
};

// The parity counts to try, closest to `own_count` first. Jerasure's codes have a special last row,
// and the FFT codes depend on the count rounded up to a power of two.
std::vector<uint32_t> ListParityCounts(const ShardSet& set) {
  constexpr uint32_t kConsecutiveCounts = 8;
  const uint32_t k = set.layout.data_shards;
  const uint32_t own_count = set.layout.parity_shards;
  uint32_t min_count = own_count;
  while (min_count > 1 && set.sources[k + min_count - 1].empty()) --min_count;
  std::set<uint32_t> unique_counts = {own_count, own_count + 1};
  for (uint32_t i = 0; i < kConsecutiveCounts; ++i) unique_counts.insert(min_count + i);
  for (uint32_t count = std::bit_ceil(min_count); count <= 4 * std::max(k, own_count); count *= 2) {
    unique_counts.insert(count);
  }
  std::vector<uint32_t> counts(unique_counts.begin(), unique_counts.end());
  std::ranges::stable_sort(counts, {}, [&](int64_t count) { return std::abs(count - own_count); });
  return counts;
}

class CandidateSearch {
 public:
  // `own_code` is null for a set without a code.
  CandidateSearch(const Coder& coder, ThreadPool& pool, const ShardSet& set,
                  const FileCode* own_code, bool is_own_code_consistent)
      : coder_(coder),
        set_(set),
        is_own_code_consistent_(is_own_code_consistent),
        reader_(pool, set),
        all_indexes_(set.layout.shard_count()),
        min_block_count_(set.layout.shard_count()) {
    if (own_code != nullptr) solver_.emplace(coder, *own_code, WindowSolver::CorrectionMode::kNone);
    std::ranges::iota(all_indexes_, 0);
  }

  absl::StatusOr<std::vector<Code>> Run(std::span<const uint32_t> parity_counts) {
    if (solver_) RETURN_IF_ERROR(MakeOwnCodeword(*solver_));
    RETURN_IF_ERROR(ListCandidates(parity_counts));
    RETURN_IF_ERROR(ForEachWindow(
        coder_.client, set_.layout.dimensions(), "Comparing codes",
        [&](const Window& window) { return TestCandidates(window); }, /*restart=*/[] {}));
    std::vector<Code> codes;
    for (const CodeCandidate& candidate : candidates_) {
      if (!candidate.is_refuted && (candidate.rebuilds_differently || !is_own_code_consistent_) &&
          !std::ranges::contains(codes, candidate.code.name, &Code::name)) {
        codes.push_back(candidate.code);
      }
    }
    return codes;
  }

  // These cover the columns that were read: all of them, unless every candidate was refuted.
  const ShardReader& reader() const { return reader_; }
  size_t min_block_count() const { return min_block_count_; }

 private:
  absl::Status MakeOwnCodeword(WindowSolver& solver) {
    codeword_memory_.resize(kSampleBytes * set_.layout.shard_count());
    std::ranges::generate(codeword_memory_, std::mt19937());
    codeword_ = {codeword_memory_.data(), kSampleBytes, kSampleBytes, {0, kSampleBytes}};
    return solver.ReconstructAll(codeword_, std::span(all_indexes_).first(set_.layout.data_shards));
  }

  absl::Status ListCandidates(std::span<const uint32_t> parity_counts) {
    const Layout& layout = set_.layout;
    Client& client = coder_.client;
    for (const uint32_t parity_count : parity_counts) {
      for (const v1::CodeInfo& info : client.codes().codes()) {
        if (layout.shard_bytes % info.shard_bytes_multiple() != 0) continue;
        const auto found = LookUpCode(client, {info.name(), layout.data_shards, parity_count});
        if (absl::IsInvalidArgument(found.status())) continue;
        RETURN_IF_ERROR(found.status());
        candidates_.emplace_back(found->code);
      }
    }
    return absl::OkStatus();
  }

  absl::Status TestCandidates(const Window& window) {
    if (std::ranges::all_of(candidates_, [](const auto& c) { return c.is_refuted.load(); })) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::vector<ColumnBlocks> columns, reader_.ReadWindow(window));
    return ForEachErasurePattern(window, columns, [&](const Window& part, auto present) {
      return TestCandidates(part, present);
    });
  }

  absl::Status TestCandidates(const Window& window, std::span<const uint32_t> present) {
    {
      const std::lock_guard lock(mutex_);
      min_block_count_ = std::min(min_block_count_, present.size());
    }
    if (solver_) RETURN_IF_ERROR(RebuildWithOwnCode(*solver_, window, present));
    for (CodeCandidate& candidate : candidates_) {
      if (!candidate.is_refuted) RETURN_IF_ERROR(TestCandidate(candidate, window, present));
    }
    return absl::OkStatus();
  }

  absl::Status TestCandidate(CodeCandidate& candidate, const Window& window,
                             std::span<const uint32_t> present) const {
    ASSIGN_OR_RETURN(bool is_viable, IsConsistent(candidate.code, window, present));
    if (is_viable && solver_ && !candidate.differs_from_own_code) {
      // A code that accepts a random codeword of the set's own code is the same code.
      ASSIGN_OR_RETURN(const bool is_same, IsConsistent(candidate.code, codeword_, all_indexes_));
      is_viable = !is_same;
      candidate.differs_from_own_code = is_viable;
    }
    if (!is_viable) {
      candidate.is_refuted = true;
    } else if (is_own_code_consistent_ && !candidate.rebuilds_differently) {
      ASSIGN_OR_RETURN(const bool fits_all, IsConsistent(candidate.code, window, all_indexes_));
      if (!fits_all) candidate.rebuilds_differently = true;
    }
    return absl::OkStatus();
  }

  absl::Status RebuildWithOwnCode(WindowSolver& solver, const Window& window,
                                  std::span<const uint32_t> present) const {
    const absl::Status status = present.size() < set_.layout.data_shards
                                    ? absl::DataLossError("too few blocks")
                                : is_own_code_consistent_ ? solver.ReconstructAll(window, present)
                                                          : absl::OkStatus();
    return absl::IsDataLoss(status)
               ? absl::UnavailableError("the shards changed while they were read")
               : status;
  }

  // Ignores the indexes that `code` does not have. True if no shard is spare.
  absl::StatusOr<bool> IsConsistent(const Code& code, const Window& window,
                                    std::span<const uint32_t> indexes) const {
    const size_t k = code.data_shards;
    indexes = {indexes.begin(), std::ranges::lower_bound(indexes, k + code.parity_shards)};
    if (indexes.size() <= k) return true;
    const auto verify = [&](const Window& part, size_t count) -> absl::StatusOr<bool> {
      absl::StatusOr<bool> consistent = coder_.client.Verify(
          code, part.GetShards<InputShard>(indexes.first(count)), coder_.options());
      // par2 could not decode this loss either, so it is no alternative.
      if (code.name == "par2" && absl::IsResourceExhausted(consistent.status())) return false;
      if (!consistent.ok()) return ToRestartableError(consistent.status());
      return consistent;
    };
    // A few bytes with two spare shards refute most candidates.
    Window sample = window;
    sample.extent.bytes = std::min(window.extent.bytes, kSampleBytes);
    ASSIGN_OR_RETURN(const bool fits_sample, verify(sample, std::min(indexes.size(), k + 2)));
    return fits_sample ? verify(window, indexes.size()) : false;
  }

  const Coder& coder_;
  const ShardSet& set_;
  const bool is_own_code_consistent_;
  ShardReader reader_;
  std::optional<WindowSolver> solver_;  // For the set's own code.
  std::vector<uint32_t> all_indexes_;
  std::vector<uint8_t> codeword_memory_;
  Window codeword_{};
  std::deque<CodeCandidate> candidates_;
  std::mutex mutex_;
  size_t min_block_count_;  // In a column.
};

}  // namespace

absl::StatusOr<std::vector<Code>> FindCandidateCodes(const RestoreContext& context,
                                                     const ShardSet& set,
                                                     bool is_own_code_consistent) {
  return CandidateSearch(context.coder, context.pool, set, &context.code, is_own_code_consistent)
      .Run(ListParityCounts(set));
}

absl::StatusOr<IntegrityReport> IdentifyCode(const Coder& coder, ThreadPool& pool,
                                             const ShardSet& set) {
  const uint32_t k = set.layout.data_shards;
  IntegrityReport report;
  // One parity count first: most codes would match at every count, each at the cost of a pass.
  CandidateSearch search(coder, pool, set, nullptr, false);
  ASSIGN_OR_RETURN(report.candidate_codes, search.Run({&set.layout.parity_shards, 1}));
  report.AddFindings(set, [&](uint32_t index) { return search.reader().GetFinding(index); });
  const size_t stored_count =
      std::ranges::count_if(set.sources, [](const auto& sources) { return !sources.empty(); });
  const size_t block_count = std::min(stored_count, search.min_block_count());
  report.lacks_spare = block_count == k;
  if (block_count < k) report.SetTooFewShards(block_count, k);
  if (stored_count <= k) {
    report.candidate_codes.clear();
  } else if (report.candidate_codes.empty()) {
    report.is_code_mismatch = true;
    ASSIGN_OR_RETURN(report.candidate_codes,
                     CandidateSearch(coder, pool, set, nullptr, false).Run(ListParityCounts(set)));
  }
  return report;
}

}  // namespace parityd::cli
