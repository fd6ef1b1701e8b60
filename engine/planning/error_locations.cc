// Power sum l is the sum of symbol * multiplier * point^l, to which only the errors contribute. The
// sums therefore satisfy a linear recurrence whose roots are the points of the errors.
#include "engine/planning/error_locations.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "engine/field/row_arithmetic.h"
#include "engine/planning/error_search.h"
#include "engine/planning/solvers.h"
#include "engine/planning/vandermonde.h"

namespace parityd {
namespace {

// A recurrence that holds for this many terms more than twice its length is accepted as final, so
// that the work depends on the number of errors and not on the number of spare shards.
constexpr size_t kConfirmationTerms = 16;

// The Berlekamp-Massey algorithm. Returns the characteristic polynomial of the shortest recurrence
// of `terms`, lowest degree first. It updates the product of the polynomial and the terms along
// with the polynomial, which replaces each inner product by a row operation.
absl::StatusOr<std::vector<uint16_t>> FindRecurrence(const Field& field,
                                                     std::vector<uint16_t> terms,
                                                     CancellationThrottle& throttle) {
  std::vector<uint16_t> polynomial = {1};  // Highest degree first.
  std::vector<uint16_t> discrepancies = std::move(terms);
  // Both as they were before the last change of length, the discrepancies from that term on.
  std::vector<uint16_t> previous_polynomial = {1};
  std::vector<uint16_t> previous_discrepancies = {1};
  previous_discrepancies.append_range(discrepancies);
  std::vector<uint16_t> saved_polynomial;
  std::vector<uint16_t> saved_discrepancies;
  for (size_t term = 0, shift = 1; term < discrepancies.size(); ++term, ++shift) {
    const auto remaining = std::span(discrepancies).subspan(term);
    if (remaining[0] == 0) continue;
    RETURN_IF_ERROR(throttle.Poll(discrepancies.size()));
    const size_t length = polynomial.size() - 1;
    const bool grows = 2 * length <= term;
    if (grows) {
      saved_polynomial = polynomial;
      saved_discrepancies.assign_range(remaining);
      polynomial.resize(term + 2 - length);
    }
    const uint16_t factor = field.Divide(remaining[0], previous_discrepancies[0]);
    MultiplyAddRow(field, factor, previous_polynomial,
                   std::span(polynomial).subspan(shift, previous_polynomial.size()));
    MultiplyAddRow(field, factor, std::span(previous_discrepancies).first(remaining.size()),
                   remaining);
    if (grows) {
      previous_polynomial.swap(saved_polynomial);
      previous_discrepancies.swap(saved_discrepancies);
      shift = 0;
    }
  }
  std::ranges::reverse(polynomial);
  return polynomial;
}

absl::StatusOr<std::optional<Indexes>> DecodeCauchyColumn(const Matrix& generator,
                                                          const Indexes& indexes,
                                                          std::span<const uint16_t> symbols,
                                                          size_t max_error_count,
                                                          CancellationThrottle& throttle) {
  constexpr size_t kTermCountGrowth = 8;
  const Field& field = *generator.field;
  const ErasurePattern pattern(generator.columns.size(), indexes, {});
  const auto multipliers =
      ComputeShardMultipliers(generator, pattern.lost_data, pattern.input_parity);
  std::vector<uint16_t> points(indexes.size());
  std::vector<uint16_t> weights(indexes.size());
  for (size_t i = 0; i < indexes.size(); ++i) {
    points[i] = multipliers[indexes[i]].point;
    weights[i] = field.Multiply(multipliers[indexes[i]].scale, symbols[i]);
  }

  const size_t max_term_count =
      std::min(indexes.size() - generator.columns.size(), 2 * max_error_count + kConfirmationTerms);
  std::vector<uint16_t> locator;
  for (size_t term_count = 2 * kConfirmationTerms;; term_count *= kTermCountGrowth) {
    term_count = std::min(term_count, max_term_count);
    ASSIGN_OR_RETURN(std::vector<uint16_t> sums,
                     ComputePowerSums(field, weights, points, term_count, throttle));
    ASSIGN_OR_RETURN(locator, FindRecurrence(field, std::move(sums), throttle));
    if (term_count == max_term_count) break;
    if (2 * (locator.size() - 1) + kConfirmationTerms <= term_count) break;
  }

  const size_t error_count = locator.size() - 1;
  if (error_count <= max_error_count) {
    ASSIGN_OR_RETURN(const auto values, EvaluatePolynomial(field, locator, points, throttle));
    Indexes locations;
    for (size_t i = 0; i < indexes.size(); ++i) {
      if (values[i] == 0) locations.push_back(indexes[i]);
    }
    if (locations.size() == error_count) return locations;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Indexes> FindErrorLocations(const Matrix& generator, const Indexes& indexes,
                                           std::span<const uint16_t> symbols,
                                           size_t max_error_count, CancellationThrottle& throttle) {
  const auto decode =
      generator.form == Matrix::Form::kCauchy ? DecodeCauchyColumn : SearchErrorLocations;
  ASSIGN_OR_RETURN(std::optional<Indexes> locations,
                   decode(generator, indexes, symbols, max_error_count, throttle));
  if (locations) return *std::move(locations);
  return absl::DataLossError(absl::StrFormat("error count exceeds %d", max_error_count));
}

}  // namespace parityd
