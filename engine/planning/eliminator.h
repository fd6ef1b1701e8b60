#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/field/matrix.h"
#include "engine/planning/cancellation.h"
#include "engine/planning/erasure_pattern.h"

namespace parityd {

// In-place Gauss-Jordan elimination that selects the first linearly independent equations of a
// sequence and inverts them.
class Eliminator {
 public:
  // Writes the coefficients of equation `index`. Called with ascending indexes.
  using EquationSource = std::function<absl::Status(size_t index, std::span<uint16_t>)>;

  // Reads up to `equation_count` equations, and stops at full rank.
  static absl::StatusOr<Eliminator> Eliminate(const Field& field, size_t unknown_count,
                                              size_t equation_count, const EquationSource& source,
                                              CancellationThrottle& throttle);

  // Whether `coefficients` is a linear combination of the selected equations.
  absl::StatusOr<bool> IsInRowSpace(std::vector<uint16_t> coefficients,
                                    CancellationThrottle& throttle);

  bool has_full_rank() const { return pivots_.size() == unknown_count_; }
  const Indexes& selected_equations() const { return selected_equations_; }
  // The unknown that each selected equation solves for.
  const Indexes& pivots() const { return pivots_; }

  // Maps the selected equations' right-hand sides to the pivot unknowns, if the other unknowns are
  // zero. Moves the entries out of the eliminator; the accessors above stay valid.
  Matrix TakeInverse();

 private:
  Eliminator(const Field& field, size_t unknown_count, size_t max_rank);

  std::span<uint16_t> GetRows(size_t first, size_t count);
  size_t FindPivot(std::span<const uint16_t> row) const;
  // Eliminates the pivots of the selected rows from `first_row` on from every row of `targets`.
  absl::Status Substitute(size_t first_row, std::span<uint16_t> targets,
                          CancellationThrottle& throttle);

  const Field* field_;
  size_t unknown_count_;
  // One row for each selected equation. The pivot columns would form an identity matrix, so column
  // pivots_[i] stores the weight of selected equation i in the row instead.
  std::vector<uint16_t> entries_;
  std::vector<bool> is_pivot_;
  Indexes pivots_;
  Indexes selected_equations_;
};

}  // namespace parityd
