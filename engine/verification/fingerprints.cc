#include "engine/verification/fingerprints.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "engine/field/row_arithmetic.h"

namespace parityd {
namespace {

using ElementVector = uint16_t __attribute__((vector_size(16)));
constexpr size_t kVectorElements = sizeof(ElementVector) / sizeof(uint16_t);

ElementVector LoadVector(const void* source) {
  ElementVector value;
  std::memcpy(&value, source, sizeof(value));
  return value;
}

// Returns the end of the stored vector.
uint16_t* StoreVector(ElementVector value, uint16_t* target) {
  std::memcpy(target, &value, sizeof(value));
  return target + kVectorElements;
}

// A row of field elements for each shard, with all its fingerprints concatenated. One weight then
// multiplies many elements, which SIMD does far faster than the field's tables.
class FingerprintRows {
 public:
  FingerprintRows(std::span<const DigestReport> reports, const Field& field, size_t shard_count)
      : field_(field) {
    const bool has_byte_symbols = field.symbol_bytes() == 1;
    for (const DigestReport& report : reports) {
      starts_.push_back(width_);
      width_ +=
          report.fingerprints.size() / shard_count * kVectorElements * (has_byte_symbols ? 2 : 1);
    }
    starts_.push_back(width_);
    elements_.resize(shard_count * width_);
    for (size_t i = 0; i < reports.size(); ++i) {
      const size_t count = reports[i].fingerprints.size() / shard_count;
      for (size_t shard = 0; shard < shard_count; ++shard) {
        uint16_t* target = &elements_[shard * width_ + starts_[i]];
        for (const Fingerprint& fingerprint :
             std::span(reports[i].fingerprints).subspan(shard * count, count)) {
          const ElementVector value = LoadVector(fingerprint.data());
          target = has_byte_symbols ? StoreVector(value >> 8, StoreVector(value & 0xFF, target))
                                    : StoreVector(value, target);
        }
      }
    }
  }

  // For each report, whether it satisfies all the equations.
  std::vector<bool> Evaluate(const Plan& equations) const {
    std::vector<bool> satisfied(starts_.size() - 1, true);
    std::vector<uint16_t> sum;
    for (size_t equation = 0; equation < equations.check_count; ++equation) {
      sum.assign(width_, 0);
      for (const Step& step : equations.steps) {
        const size_t columns = step.matrix.columns.size();
        AddRows(std::span(*step.matrix.table).subspan(equation * columns, columns), step.source,
                sum);
      }
      for (size_t i = 0; i < satisfied.size(); ++i) {
        const auto report_sum = std::span(sum).subspan(starts_[i], starts_[i + 1] - starts_[i]);
        if (std::ranges::fold_left(report_sum, 0, std::bit_or()) != 0) satisfied[i] = false;
      }
    }
    return satisfied;
  }

 private:
  std::span<const uint16_t> GetRow(size_t shard) const {
    return std::span(elements_).subspan(shard * width_, width_);
  }

  void AddRows(std::span<const uint16_t> weights, size_t first, std::span<uint16_t> sum) const {
    const size_t nibble_count = 2 * field_.symbol_bytes();
    const size_t bin_count = 16 * nibble_count;
    if (weights.size() <= 2 * bin_count) {
      for (size_t i = 0; i < weights.size(); ++i) {
        MultiplyAddRow(field_, weights[i], GetRow(first + i), sum);
      }
      return;
    }
    // Rows whose weights share a nibble are summed first, which leaves few to multiply.
    std::vector<uint16_t> bins(bin_count * width_);
    nibble_count == 2 ? FillBins<2>(weights, first, bins) : FillBins<4>(weights, first, bins);
    for (size_t bin = 0; bin < bin_count; ++bin) {
      MultiplyAddRow(field_, bin % 16 << bin / 16 * 4,
                     std::span(bins).subspan(bin * width_, width_), sum);
    }
  }

  template <size_t kNibbles>
  void FillBins(std::span<const uint16_t> weights, size_t first, std::span<uint16_t> bins) const {
    for (size_t position = 0; position < width_; position += kVectorElements) {
      ElementVector column[16 * kNibbles] = {};
      for (size_t i = 0; i < weights.size(); ++i) {
        const ElementVector value = LoadVector(&GetRow(first + i)[position]);
        for (size_t nibble = 0; nibble < kNibbles; ++nibble) {
          column[16 * nibble + (weights[i] >> 4 * nibble & 15)] ^= value;
        }
      }
      for (size_t bin = 0; bin < std::size(column); ++bin) {
        StoreVector(column[bin], &bins[bin * width_ + position]);
      }
    }
  }

  const Field& field_;
  size_t width_ = 0;
  std::vector<size_t> starts_;  // Of each report in a row, and then the row's end.
  std::vector<uint16_t> elements_;
};

}  // namespace

bool VerifyFingerprints(std::span<const DigestReport> reports, const CheckEquations& equations) {
  const Tile& tile = *reports.front().tile;
  const FingerprintRows rows(reports, *tile.plan->field, tile.shard_count());
  return !std::ranges::contains(rows.Evaluate(equations.results), false) &&
         std::ranges::equal(rows.Evaluate(equations.spares), reports, {}, {},
                            &DigestReport::consistent);
}

}  // namespace parityd
