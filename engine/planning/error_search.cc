// Guesses the e data shards that are lost or corrupt, and e intact parity shards, which together
// determine a codeword. At most one codeword is within the error limit of the received symbols.
//
// At most half of the parity shards are corrupt, so among some 2e cyclically consecutive ones at
// least e are intact. The guesses therefore need only cover such windows.
#include "engine/planning/error_search.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "common/status_macros.h"
#include "engine/planning/eliminator.h"

namespace parityd {
namespace {

class ErrorSearch {
 public:
  using Result = absl::StatusOr<std::optional<Indexes>>;

  ErrorSearch(const Matrix& generator, const Indexes& indexes, std::span<const uint16_t> symbols,
              size_t max_error_count, CancellationThrottle& throttle)
      : generator_(generator),
        field_(*generator.field),
        k_(generator.columns.size()),
        indexes_(indexes),
        pattern_(k_, indexes, {}),
        max_error_count_(max_error_count),
        throttle_(throttle),
        syndromes_(generator.rows.size()),
        unknowns_(pattern_.lost_data) {
    for (size_t i = 0; i < indexes.size(); ++i) {
      if (indexes[i] >= k_) {
        syndromes_[indexes[i] - k_] ^= symbols[i];
      } else {
        AddContribution(indexes[i], symbols[i], syndromes_);
      }
    }
  }

  // Tries `unknowns_`, and its extensions by the input data from `first_position` on.
  Result SearchData(size_t first_position) {
    ASSIGN_OR_RETURN(std::optional<Indexes> locations, SearchParity());
    if (unknowns_.size() == pattern_.lost_data.size() + max_error_count_) return locations;
    for (size_t i = first_position; !locations && i < pattern_.input_data.size(); ++i) {
      unknowns_.push_back(pattern_.input_data[i]);
      ASSIGN_OR_RETURN(locations, SearchData(i + 1));
      unknowns_.pop_back();
    }
    return locations;
  }

 private:
  void AddContribution(uint32_t data_index, uint16_t symbol, std::span<uint16_t> syndromes) const {
    for (const uint32_t row : pattern_.input_parity) {
      syndromes[row] ^= field_.Multiply(generator_.At(row, data_index), symbol);
    }
  }

  Result SearchParity() {
    const Indexes& parity = pattern_.input_parity;
    const size_t width = std::min(2 * unknowns_.size(), parity.size());
    const size_t window_count = width == 0 || width == parity.size() ? 1 : parity.size();
    for (size_t first = 0; first < window_count; ++first) {
      for (uint32_t mask = 0; mask < 1U << width; ++mask) {
        if (std::popcount(mask) != std::ssize(unknowns_)) continue;
        Indexes equations;
        for (size_t i = 0; i < width; ++i) {
          if ((mask >> i & 1) != 0) equations.push_back(parity[(first + i) % parity.size()]);
        }
        ASSIGN_OR_RETURN(Indexes locations, ListDifferences(equations));
        if (locations.size() <= max_error_count_) return locations;
      }
    }
    return std::nullopt;
  }

  // The input shards that differ from the codeword for which `equations` determine `unknowns_`.
  absl::StatusOr<Indexes> ListDifferences(const Indexes& equations) {
    RETURN_IF_ERROR(throttle_.Poll(indexes_.size() * (equations.size() + 1)));
    const auto read_equation = [&](size_t i, std::span<uint16_t> row) {
      for (size_t j = 0; j < row.size(); ++j) row[j] = generator_.At(equations[i], unknowns_[j]);
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(Eliminator eliminator,
                     Eliminator::Eliminate(field_, unknowns_.size(), equations.size(),
                                           read_equation, throttle_));
    const Matrix inverse = eliminator.TakeInverse();
    std::vector<uint16_t> errors(k_);
    errors.append_range(syndromes_);
    for (size_t i = 0; i < inverse.rows.size(); ++i) {
      const uint32_t data_index = unknowns_[eliminator.pivots()[i]];
      for (size_t j = 0; j < inverse.columns.size(); ++j) {
        errors[data_index] ^= field_.Multiply(inverse.At(i, j), syndromes_[equations[j]]);
      }
      AddContribution(data_index, errors[data_index], std::span(errors).subspan(k_));
    }
    Indexes locations = indexes_;
    std::erase_if(locations, [&](uint32_t index) { return errors[index] == 0; });
    return locations;
  }

  const Matrix& generator_;
  const Field& field_;
  const uint32_t k_;
  const Indexes& indexes_;
  const ErasurePattern pattern_;
  const size_t max_error_count_;
  CancellationThrottle& throttle_;
  std::vector<uint16_t> syndromes_;  // By generator row, with zeros as the lost data.
  Indexes unknowns_;                 // The lost data, then the data that is assumed corrupt.
};

}  // namespace

absl::StatusOr<std::optional<Indexes>> SearchErrorLocations(const Matrix& generator,
                                                            const Indexes& indexes,
                                                            std::span<const uint16_t> symbols,
                                                            size_t max_error_count,
                                                            CancellationThrottle& throttle) {
  return ErrorSearch(generator, indexes, symbols, max_error_count, throttle).SearchData(0);
}

}  // namespace parityd
