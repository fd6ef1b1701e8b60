// Syndrome t is the sum of x_j * a_j^t over the e lost shards x_j. Forney's formula computes the
// x_j from any e consecutive syndromes and the locator polynomial, the product of (z + a_j).
//
// If the best window of e exponents has gaps, their syndromes are computed first. A syndrome
// outside the window is a combination of those inside, with the coefficients of z^t modulo the
// locator. The resulting system has one unknown for each gap, and is singular exactly when the loss
// is unrecoverable.
#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "engine/codes/products.h"
#include "engine/field/row_arithmetic.h"
#include "engine/planning/eliminator.h"
#include "engine/planning/solvers.h"

namespace parityd {
namespace {

struct ParityExponent {
  uint32_t offset;  // The exponent minus the window's first exponent, modulo the field's order.
  uint32_t parity;
};

// A range of e consecutive exponents.
struct ExponentWindow {
  uint32_t first_exponent = 0;
  std::vector<ParityExponent> inputs;  // All input parity, by ascending offset.
  Indexes known_offsets;               // Those of `inputs` that are in the window.
  Indexes gap_offsets;
};

// Selects the window that contains the most input parity.
ExponentWindow SelectWindow(const Matrix& generator, const ErasurePattern& pattern) {
  const size_t width = pattern.lost_data.size();
  std::vector<ParityExponent> inputs;
  inputs.reserve(pattern.input_parity.size());
  for (const uint32_t row : pattern.input_parity)
    inputs.push_back({generator.rows[row].point, row});
  std::ranges::sort(inputs, {}, &ParityExponent::offset);
  size_t best_first = 0;
  size_t best_count = 0;
  for (size_t first = 0, end = 0; first < inputs.size(); ++first) {
    while (end < inputs.size() && inputs[end].offset < inputs[first].offset + width) ++end;
    if (end - first <= best_count) continue;
    best_first = first;
    best_count = end - first;
  }
  std::ranges::rotate(inputs, inputs.begin() + static_cast<ptrdiff_t>(best_first));

  ExponentWindow window{inputs[0].offset, std::move(inputs)};
  const uint32_t order = generator.field->order();
  for (ParityExponent& input : window.inputs) {
    input.offset = (input.offset + order - window.first_exponent) % order;
  }
  for (uint32_t offset = 0; offset < width; ++offset) {
    const bool is_known = window.inputs[window.known_offsets.size()].offset == offset;
    (is_known ? window.known_offsets : window.gap_offsets).push_back(offset);
  }
  return window;
}

// Returns the coefficients of the product of (z + root), lowest degree first.
absl::StatusOr<std::vector<uint16_t>> ComputeLocator(const Field& field,
                                                     std::span<const uint16_t> roots,
                                                     CancellationThrottle& throttle) {
  // Multiplying by z extends the product by one coefficient towards the front.
  std::vector<uint16_t> locator(roots.size() + 1);
  std::vector<uint16_t> previous;
  locator.back() = 1;
  for (size_t size = 1; size < locator.size(); ++size) {
    RETURN_IF_ERROR(throttle.Poll(size));
    previous.assign_range(std::span(locator).last(size));
    MultiplyAddRow(field, roots[size - 1], previous, std::span(locator).last(size + 1).first(size));
  }
  return locator;
}

// Long division of z^t by the locator, for ascending t >= e - 1.
class PowerDivision {
 public:
  PowerDivision(const Field& field, std::span<const uint16_t> locator, size_t max_exponent)
      : field_(field),
        divisor_(locator.rbegin() + 1, locator.rend()),
        exponent_(divisor_.size() - 1),
        terms_(max_exponent + divisor_.size()) {
    terms_[exponent_] = 1;
  }

  absl::Status AdvanceTo(size_t exponent, CancellationThrottle& throttle) {
    for (; exponent_ < exponent; ++exponent_) {
      const size_t count = std::min(divisor_.size(), terms_.size() - exponent_ - 1);
      RETURN_IF_ERROR(throttle.Poll(count));
      MultiplyAddRow(field_, terms_[exponent_], std::span(divisor_).first(count),
                     std::span(terms_).subspan(exponent_ + 1, count));
    }
    return absl::OkStatus();
  }

  // The coefficient of z^degree in the current remainder. Valid up to `max_exponent`.
  uint16_t GetRemainder(size_t degree) const {
    return terms_[exponent_ + divisor_.size() - 1 - degree];
  }

  // Element t, up to the current exponent, is the coefficient of z^(e-1) in the remainder of z^t.
  std::span<const uint16_t> quotient() const { return terms_; }

 private:
  const Field& field_;
  const std::vector<uint16_t> divisor_;  // Highest degree first, without the leading 1.
  size_t exponent_;
  std::vector<uint16_t> terms_;  // The quotient, then the remainder.
};

// The matrix with entry (i, j) = sequence[starts[i] + j]. `starts` ascends. Only the elements that
// the matrix uses are stored, each once.
Matrix MakeHankelMatrix(const Field& field, std::span<const uint16_t> sequence,
                        const Indexes& starts, size_t column_count) {
  std::vector<uint16_t> table;
  std::vector<ScaledPoint> rows(starts.size());
  size_t end = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t begin = std::max<size_t>(end, starts[i]);
    end = starts[i] + column_count;
    table.append_range(sequence.subspan(begin, end - begin));
    rows[i].point = table.size() - column_count;
  }
  table.shrink_to_fit();
  Matrix matrix = Matrix::FromEntries(field, 0, column_count, std::move(table));
  matrix.rows = std::move(rows);
  matrix.table_stride = 1;
  return matrix;
}

// Selects one equation from outside the window for each gap, and appends the steps that add the
// gaps' syndromes to the evaluator rows. `evaluator` maps the window's syndromes to those rows.
absl::Status SolveGaps(const Matrix& evaluator, std::span<const uint16_t> locator,
                       const ExponentWindow& window, CancellationThrottle& throttle,
                       Solution& solution) {
  const Field& field = *evaluator.field;
  const uint32_t lost_count = locator.size() - 1;
  const uint32_t known_count = window.known_offsets.size();
  const uint32_t gap_count = window.gap_offsets.size();
  const auto outside = std::span(window.inputs).subspan(known_count);
  PowerDivision division(field, locator, outside.back().offset);
  const auto read_equation = [&](size_t i, std::span<uint16_t> row) {
    RETURN_IF_ERROR(division.AdvanceTo(outside[i].offset, throttle));
    for (size_t j = 0; j < gap_count; ++j) row[j] = division.GetRemainder(window.gap_offsets[j]);
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Eliminator eliminator, Eliminator::Eliminate(field, gap_count, outside.size(),
                                                                read_equation, throttle));
  Indexes equation_offsets;
  for (const uint32_t i : eliminator.selected_equations()) {
    solution.equations.push_back(outside[i].parity);
    equation_offsets.push_back(outside[i].offset);
  }
  if (!eliminator.has_full_rank()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the loss is unrecoverable: the input parity shards have rank %d, expected %d (one for "
        "each lost data shard); par2 is not MDS",
        solution.equations.size(), lost_count));
  }
  RETURN_IF_ERROR(division.AdvanceTo(equation_offsets.back() + lost_count - 1, throttle));
  Indexes solved_offsets;
  for (const uint32_t pivot : eliminator.pivots()) {
    solved_offsets.push_back(window.gap_offsets[pivot]);
  }

  // Syndrome t is the sum of evaluator_u * quotient_(t + u). The evaluator rows lack the gaps'
  // contribution so far, so the residual of an outside syndrome depends only on the gaps.
  const uint32_t evaluator_row = lost_count;
  const uint32_t residual_row = evaluator_row + lost_count;
  const uint32_t gap_row = residual_row + gap_count;
  solution.scratch_row_count += 2 * gap_count;
  solution.steps.push_back(
      {evaluator_row, residual_row, known_count,
       MakeHankelMatrix(field, division.quotient(), equation_offsets, lost_count)});
  solution.steps.push_back({residual_row, gap_row, std::nullopt, eliminator.TakeInverse()});
  solution.steps.push_back({gap_row, evaluator_row, evaluator_row,
                            evaluator.Select(MakeIndexRange(0, lost_count), solved_offsets)});
  return absl::OkStatus();
}

}  // namespace

size_t CountExponentGaps(const Matrix& generator, const ErasurePattern& pattern) {
  return SelectWindow(generator, pattern).gap_offsets.size();
}

absl::StatusOr<Solution> SolvePower(const Matrix& generator, const ErasurePattern& pattern,
                                    CancellationThrottle& throttle) {
  const Field& field = *generator.field;
  const uint32_t lost_count = pattern.lost_data.size();
  const ExponentWindow window = SelectWindow(generator, pattern);
  if (window.gap_offsets.size() * lost_count > kMaxGapsTimesLostShards) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%d lost data shards times %d exponent gaps exceeds the limit of %d; supply parity shards "
        "with more consecutive exponents",
        lost_count, window.gap_offsets.size(), kMaxGapsTimesLostShards));
  }
  std::vector<ScaledPoint> lost_columns = generator.Select({}, pattern.lost_data).columns;
  std::vector<uint16_t> roots(lost_count);
  for (size_t j = 0; j < lost_count; ++j) roots[j] = field.Exp(lost_columns[j].point);
  ASSIGN_OR_RETURN(const std::vector<uint16_t> locator, ComputeLocator(field, roots, throttle));

  // evaluator_u = sum over t of locator_(t + u + 1) * syndrome_t, in the first scratch rows.
  std::vector<uint16_t> antidiagonals(locator.begin() + 1, locator.end());
  antidiagonals.resize(size_t{2} * lost_count);
  const Indexes all = MakeIndexRange(0, lost_count);
  const Matrix evaluator = MakeHankelMatrix(field, antidiagonals, all, lost_count);
  Solution solution{.unknowns = pattern.lost_data, .scratch_row_count = lost_count};
  for (size_t i = 0; i < window.known_offsets.size(); ++i) {
    solution.equations.push_back(window.inputs[i].parity);
  }
  solution.steps.push_back(
      {.target = lost_count, .matrix = evaluator.Select(all, window.known_offsets)});
  if (!window.gap_offsets.empty()) {
    RETURN_IF_ERROR(SolveGaps(evaluator, locator, window, throttle, solution));
  }

  // x_j = evaluator(a_j) / (a_j^first_exponent * locator'(a_j))
  const std::vector<uint16_t> inverse_derivatives = ComputeProductRatios(field, {}, roots, roots);
  for (size_t j = 0; j < lost_count; ++j) {
    const uint16_t power = field.Exp(lost_columns[j].point * window.first_exponent % field.order());
    lost_columns[j].scale = field.Divide(inverse_derivatives[j], power);
  }
  solution.last_step = {
      .source = lost_count,
      .matrix = {&field, Matrix::Form::kPower, lost_columns, MakeConsecutivePoints(0, lost_count)}};
  return solution;
}

}  // namespace parityd
