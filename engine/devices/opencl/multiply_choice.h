#pragma once

#include <array>
#include <cstddef>

#include "engine/devices/opencl/launches.h"

namespace parityd {

// The faster multiply kernel for each of a grid of matrix shapes.
class MultiplyChoice {
 public:
  static constexpr std::array<size_t, 4> kRows = {2, 8, 32, 128};
  static constexpr std::array<size_t, 4> kColumns = {8, 32, 128, 512};

  explicit MultiplyChoice(KernelKind kernel = KernelKind::kPortableMultiply) {
    for (auto& row : grid_) row.fill(kernel);
  }

  KernelKind Get(size_t rows, size_t columns) const {
    return grid_[FindNearest(kRows, rows)][FindNearest(kColumns, columns)];
  }
  void Set(size_t rows, size_t columns, KernelKind kernel) {
    grid_[FindNearest(kRows, rows)][FindNearest(kColumns, columns)] = kernel;
  }

 private:
  static size_t FindNearest(const std::array<size_t, 4>& grid_sizes, size_t value) {
    size_t i = 0;
    while (i + 1 < grid_sizes.size() && value > 2 * grid_sizes[i]) ++i;
    return i;
  }

  std::array<std::array<KernelKind, kColumns.size()>, kRows.size()> grid_{};
};

}  // namespace parityd
