// Multiplies row vectors by matrices and plans on the host, from outputs back to inputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/planning/cancellation.h"
#include "engine/planning/plan.h"

namespace parityd {

// A few linear combinations of a plan's rows, each with one weight per row. Initially zero.
class RowWeights {
 public:
  RowWeights(size_t size, size_t row_count)
      : size_(size), row_count_(row_count), values_(size * row_count) {}

  size_t size() const { return size_; }
  std::span<uint16_t> operator[](size_t i) { return {values_.data() + i * row_count_, row_count_}; }
  std::span<const uint16_t> operator[](size_t i) const {
    return {values_.data() + i * row_count_, row_count_};
  }

 private:
  size_t size_;
  size_t row_count_;
  std::vector<uint16_t> values_;
};

// Adds (the weights from row `target`) * `matrix` to the weights from row `source`.
absl::Status PullBack(const Matrix& matrix, size_t target, size_t source, RowWeights& weights,
                      CancellationThrottle& throttle);

// Rewrites combinations of any rows of `plan` as combinations of its inputs. The weights of the
// inputs before `first_input` are left incomplete.
absl::Status PullBackToInputs(const Plan& plan, size_t first_input, RowWeights& weights,
                              CancellationThrottle& throttle);

}  // namespace parityd
