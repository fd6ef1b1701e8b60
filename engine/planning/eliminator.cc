#include "engine/planning/eliminator.h"

#include <algorithm>
#include <utility>

#include "common/status_macros.h"
#include "engine/field/row_arithmetic.h"

namespace parityd {
namespace {

// Rows updated together, so that a matrix larger than the cache is read once per block.
constexpr size_t kEliminationBlockRows = 16;

}  // namespace

Eliminator::Eliminator(const Field& field, size_t unknown_count, size_t max_rank)
    : field_(&field), unknown_count_(unknown_count), is_pivot_(unknown_count) {
  entries_.reserve(max_rank * unknown_count);
}

absl::StatusOr<Eliminator> Eliminator::Eliminate(const Field& field, size_t unknown_count,
                                                 size_t equation_count,
                                                 const EquationSource& source,
                                                 CancellationThrottle& throttle) {
  Eliminator self(field, unknown_count, std::min(unknown_count, equation_count));
  std::vector<uint16_t> candidate(unknown_count);
  for (size_t first = 0; first < equation_count && !self.has_full_rank();) {
    const size_t old_rank = self.pivots_.size();
    const size_t count =
        std::min({kEliminationBlockRows, unknown_count - old_rank, equation_count - first});
    self.entries_.resize((old_rank + count) * unknown_count);
    for (size_t i = 0; i < count; ++i) {
      RETURN_IF_ERROR(throttle.Poll(unknown_count));
      RETURN_IF_ERROR(source(first + i, self.GetRows(old_rank + i, 1)));
    }
    RETURN_IF_ERROR(self.Substitute(0, self.GetRows(old_rank, count), throttle));

    for (size_t i = 0; i < count; ++i) {
      std::ranges::copy(self.GetRows(old_rank + i, 1), candidate.begin());
      RETURN_IF_ERROR(self.Substitute(old_rank, candidate, throttle));
      const size_t pivot = self.FindPivot(candidate);
      if (pivot == unknown_count) continue;
      const size_t rank = self.pivots_.size();
      const uint16_t scale = field.Inverse(std::exchange(candidate[pivot], 1));
      std::ranges::fill(self.GetRows(rank, 1), 0);
      MultiplyAddRow(field, scale, candidate, self.GetRows(rank, 1));
      self.is_pivot_[pivot] = true;
      self.pivots_.push_back(pivot);
      self.selected_equations_.push_back(first + i);
      RETURN_IF_ERROR(self.Substitute(rank, self.GetRows(old_rank, rank - old_rank), throttle));
    }
    RETURN_IF_ERROR(self.Substitute(old_rank, self.GetRows(0, old_rank), throttle));
    first += count;
  }
  self.entries_.resize(self.pivots_.size() * unknown_count);
  return self;
}

absl::StatusOr<bool> Eliminator::IsInRowSpace(std::vector<uint16_t> coefficients,
                                              CancellationThrottle& throttle) {
  RETURN_IF_ERROR(Substitute(0, coefficients, throttle));
  return FindPivot(coefficients) == unknown_count_;
}

Matrix Eliminator::TakeInverse() {
  const size_t rank = pivots_.size();
  return Matrix::FromEntries(*field_, rank, unknown_count_, std::move(entries_))
      .Select(MakeIndexRange(0, rank), pivots_);
}

std::span<uint16_t> Eliminator::GetRows(size_t first, size_t count) {
  return std::span(entries_).subspan(first * unknown_count_, count * unknown_count_);
}

size_t Eliminator::FindPivot(std::span<const uint16_t> row) const {
  size_t column = 0;
  while (column < unknown_count_ && (is_pivot_[column] || row[column] == 0)) ++column;
  return column;
}

absl::Status Eliminator::Substitute(size_t first_row, std::span<uint16_t> targets,
                                    CancellationThrottle& throttle) {
  const auto pivots = std::span(pivots_).subspan(first_row);
  std::vector<uint16_t> factors;
  while (!targets.empty()) {
    const size_t count = std::min(kEliminationBlockRows, targets.size() / unknown_count_);
    const auto get_target = [&](size_t i) {
      return targets.subspan(i * unknown_count_, unknown_count_);
    };
    // Read every factor first: the row operations add weights to the pivot columns.
    factors.resize(pivots.size() * count);
    for (size_t i = 0; i < count; ++i) {
      for (size_t j = 0; j < pivots.size(); ++j) {
        factors[j * count + i] = std::exchange(get_target(i)[pivots[j]], 0);
      }
    }
    for (size_t j = 0; j < pivots.size(); ++j) {
      RETURN_IF_ERROR(throttle.Poll(count * unknown_count_));
      for (size_t i = 0; i < count; ++i) {
        MultiplyAddRow(*field_, factors[j * count + i], GetRows(first_row + j, 1), get_target(i));
      }
    }
    targets = targets.subspan(count * unknown_count_);
  }
  return absl::OkStatus();
}

}  // namespace parityd
