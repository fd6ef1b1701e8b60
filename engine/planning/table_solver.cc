// Solves any generator by elimination. Lost data that stays undetermined, as in a local repair, is
// treated as zero, which cannot change a shard that the equations determine.
#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "engine/planning/eliminator.h"
#include "engine/planning/solvers.h"

namespace parityd {

absl::StatusOr<Solution> SolveTable(const Matrix& generator, const ErasurePattern& pattern,
                                    CancellationThrottle& throttle) {
  const Indexes& lost = pattern.lost_data;
  const auto fill_row = [&](uint32_t parity, std::span<uint16_t> row) {
    for (size_t j = 0; j < lost.size(); ++j) row[j] = generator.At(parity, lost[j]);
  };
  const auto read_equation = [&](size_t i, std::span<uint16_t> row) {
    fill_row(pattern.input_parity[i], row);
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Eliminator eliminator,
                   Eliminator::Eliminate(*generator.field, lost.size(), pattern.input_parity.size(),
                                         read_equation, throttle));

  const auto check_determined = [&](size_t shard, std::vector<uint16_t> row) -> absl::Status {
    RETURN_IF_ERROR(throttle.Poll(row.size()));
    ASSIGN_OR_RETURN(const bool determined, eliminator.IsInRowSpace(std::move(row), throttle));
    if (determined) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrFormat(
        "shard %d is unrecoverable: it is not a linear combination of the input shards", shard));
  };
  if (!eliminator.has_full_rank()) {
    for (size_t j = lost.size() - pattern.output_data.size(); j < lost.size(); ++j) {
      std::vector<uint16_t> row(lost.size());
      row[j] = 1;
      RETURN_IF_ERROR(check_determined(lost[j], std::move(row)));
    }
    for (const uint32_t parity : pattern.output_parity) {
      std::vector<uint16_t> row(lost.size());
      fill_row(parity, row);
      RETURN_IF_ERROR(check_determined(generator.columns.size() + parity, std::move(row)));
    }
  }

  Solution solution;
  for (const uint32_t i : eliminator.selected_equations()) {
    solution.equations.push_back(pattern.input_parity[i]);
  }
  const Indexes& pivots = eliminator.pivots();
  const Indexes all = MakeIndexRange(0, pivots.size());
  Indexes order = all;
  std::ranges::sort(order, {}, [&](uint32_t i) { return pivots[i]; });
  for (const uint32_t i : order) solution.unknowns.push_back(lost[pivots[i]]);
  solution.last_step.matrix = eliminator.TakeInverse().Select(order, all);
  return solution;
}

}  // namespace parityd
