// A matrix is processed in panels of rows. A panel's factors are computed once, and applied strip
// by strip to blocks of columns, so that a block's sources stay in the L1 cache and the panel's
// sums in the L2 cache.
#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "common/arithmetic.h"
#include "engine/devices/cpu/steps.h"

namespace parityd::cpu {
namespace {

using simd::RowList;
using simd::Tower;

constexpr size_t kMatrixStripBytes = 1024;
constexpr size_t kBlockColumns = 32;
constexpr size_t kMaxPanelRows = 128;
constexpr size_t kMaxPanelEntries = size_t{1} << 20;
constexpr size_t kMaxRetainedEntries = size_t{1} << 18;
constexpr size_t kGroupRows = simd::RowProduct::kMaxRows;

// The factors of consecutive rows of a step's matrix.
class Panel {
 public:
  // The factors are incomplete if `poller` reports cancellation.
  Panel(const Step& step, size_t first_row, size_t row_count, CancellationPoller& poller)
      : padded_row_count_(RoundUp(row_count, kGroupRows)) {
    constexpr size_t kWorkBytesPerEntry = 256;
    const Tower& tower = Tower::Get(*step.matrix.field);
    const size_t column_count = step.matrix.columns.size();
    factors_.resize(padded_row_count_ * RoundUp(column_count, kBlockColumns));
    for (size_t row = 0; row < row_count; ++row) {
      if (poller.Poll(column_count * kWorkBytesPerEntry)) return;
      for (size_t column = 0; column < column_count; ++column) {
        const Tower::Factor factor = tower.ToFactor(step.matrix.At(first_row + row, column));
        factors_[GetIndex(row, column)] = factor;
        in_subfield_ &= factor.in_subfield();
      }
    }
    for (size_t i = 0; i < column_count; ++i) access_order_.push_back(step.source + i);
    for (size_t row = first_row; row < first_row + row_count; ++row) {
      if (step.addend) access_order_.push_back(*step.addend + row);
      access_order_.push_back(step.target + row);
    }
  }

  bool in_subfield() const { return in_subfield_; }
  // The plan's rows, in the order in which a strip accesses them.
  std::span<const uint32_t> access_order() const { return access_order_; }

  // The factors of the group of rows and the block of columns that start at (row, column).
  const Tower::Factor* GetFactors(size_t row, size_t column) const {
    return &factors_[GetIndex(row, column)];
  }

 private:
  // Entries are stored in the order of their use.
  size_t GetIndex(size_t row, size_t column) const {
    const size_t r = row % kGroupRows;
    const size_t c = column % kBlockColumns;
    return (column - c) * padded_row_count_ + (row - r) * kBlockColumns + c * kGroupRows + r;
  }

  size_t padded_row_count_;
  std::vector<Tower::Factor> factors_;
  std::vector<uint32_t> access_order_;
  bool in_subfield_ = true;
};

// Up to `count` items, starting at index `first`.
template <typename T>
std::span<T> GetSlice(std::span<T> items, size_t first, size_t count) {
  first = std::min(first, items.size());
  return items.subspan(first, std::min(count, items.size() - first));
}

// Multiplies the rows of one pass by one panel.
class PanelProduct {
 public:
  PanelProduct(const simd::RowKernel& kernel, const Step& step, const Panel& panel,
               size_t first_row, size_t row_count, StepContext& context)
      : kernel_(kernel),
        tower_(Tower::Get(*step.matrix.field)),
        step_(step),
        panel_(panel),
        first_row_(first_row),
        context_(context),
        sources_(context.rows.subspan(step.source, step.matrix.columns.size())),
        addends_(step.addend ? context.rows.subspan(*step.addend + first_row, row_count)
                             : RowList()),
        targets_(context.rows.subspan(step.target + first_row, row_count)) {}

  void Run() {
    // Unpacking pays off only if several groups of rows use each 16-bit source.
    const bool unpacks = tower_.layout() != Layout::kBytes && targets_.size() > kGroupRows;
    if (unpacks) {
      const RowArray rows =
          context_.buffer.AllocateRows(kBlockColumns + targets_.size(), kMatrixStripBytes / 2 * 3);
      for (size_t i = 0; i < kBlockColumns; ++i) unpacked_sources_[i] = rows[i];
      for (size_t i = 0; i < targets_.size(); ++i) unpacked_sums_[i] = rows[kBlockColumns + i];
    }
    context_.prefetcher.Start(context_.rows, panel_.access_order(), context_.row_bytes,
                              kMatrixStripBytes);
    for (offset_ = 0; offset_ < context_.row_bytes; offset_ += kMatrixStripBytes) {
      bytes_ = std::min(kMatrixStripBytes, context_.row_bytes - offset_);
      for (size_t column = 0; column < sources_.size(); column += kBlockColumns) {
        const RowList sources = GetSlice(sources_, column, kBlockColumns);
        if (context_.poller.Poll(sources.size() * targets_.size() * bytes_)) return;
        unpacks ? MultiplyUnpacked(sources, column) : MultiplyInPlace(sources, column);
      }
      for (size_t i = 0; i < targets_.size(); ++i) {
        if (unpacks) PackTarget(i);
        if (step_.addend) context_.CheckStrip(*step_.addend + first_row_ + i, offset_, bytes_);
        context_.CheckStrip(step_.target + first_row_ + i, offset_, bytes_);
      }
    }
  }

 private:
  // A panel in the subfield multiplies the planes a and b by the same factors.
  size_t plane_count() const { return panel_.in_subfield() ? 2 : 3; }
  size_t strips_per_target() const { return addends_.empty() ? 1 : 2; }

  void MultiplyInPlace(RowList sources, size_t column) {
    for (size_t row = 0; row < targets_.size(); row += kGroupRows) {
      const auto targets = GetSlice(targets_, row, kGroupRows);
      const size_t strip_count = (row == 0 ? sources.size() : 0) +
                                 (column == 0 ? targets.size() * strips_per_target() : 0);
      kernel_.MultiplyShards(
          tower_, {.factors = panel_.GetFactors(row, column),
                   .in_subfield = panel_.in_subfield(),
                   .sources = sources,
                   .addends = column == 0 ? GetSlice(addends_, row, kGroupRows) : targets,
                   .targets = targets,
                   .offset = offset_,
                   .bytes = bytes_,
                   .prefetch = context_.prefetcher.AdvanceAndTake(strip_count)});
    }
    for (size_t i = 0; i < sources.size(); ++i) {
      context_.CheckStrip(step_.source + column + i, offset_, bytes_);
    }
  }

  void MultiplyUnpacked(RowList sources, size_t column) {
    for (size_t i = 0; i < sources.size(); ++i) {
      kernel_.Unpack(tower_, sources[i] + offset_, unpacked_sources_[i], plane_count(), bytes_,
                     context_.prefetcher.AdvanceAndTake(1));
      context_.CheckStrip(step_.source + column + i, offset_, bytes_);
    }
    const std::span all_sums(unpacked_sums_.data(), targets_.size());
    for (size_t plane = 0; plane < plane_count(); ++plane) {
      for (size_t row = 0; row < all_sums.size(); row += kGroupRows) {
        // A plane has half the size of a strip.
        std::array<const uint8_t*, 2> halves{};
        const RowList strips = context_.prefetcher.TakeStrips(1);
        if (!strips.empty()) halves = {strips[0], strips[0] + bytes_ / 2};
        const auto sums = GetSlice(all_sums, row, kGroupRows);
        kernel_.MultiplyPlanes(tower_,
                               {.factors = panel_.GetFactors(row, column),
                                .sources = {unpacked_sources_.data(), sources.size()},
                                .addends = column == 0 ? RowList() : sums,
                                .targets = sums,
                                .offset = plane * bytes_ / 2,
                                .bytes = bytes_ / 2,
                                .prefetch = {halves.data(), 2 * strips.size()}},
                               panel_.in_subfield() ? 0 : plane);
      }
    }
  }

  void PackTarget(size_t row) {
    kernel_.Pack(tower_, unpacked_sums_[row], plane_count(),
                 addends_.empty() ? nullptr : addends_[row] + offset_, targets_[row] + offset_,
                 bytes_, context_.prefetcher.AdvanceAndTake(strips_per_target()));
  }

  const simd::RowKernel& kernel_;
  const Tower& tower_;
  const Step& step_;
  const Panel& panel_;
  const size_t first_row_;
  StepContext& context_;
  const RowList sources_;
  const RowList addends_;
  const std::span<uint8_t* const> targets_;
  std::array<uint8_t*, kBlockColumns> unpacked_sources_{};
  std::array<uint8_t*, kMaxPanelRows> unpacked_sums_{};
  size_t offset_ = 0;  // Of the current strip.
  size_t bytes_ = 0;
};

class MatrixStep final : public PreparedStep {
 public:
  MatrixStep(const simd::RowKernel& kernel, const Step& step)
      : kernel_(kernel),
        step_(step),
        panel_rows_(
            std::clamp(kMaxPanelEntries / step.matrix.columns.size() / kGroupRows * kGroupRows,
                       kGroupRows, kMaxPanelRows)),
        panels_(DivideUp(step.matrix.rows.size(), panel_rows_)) {}

  // Computing the factors takes as long as applying them to a few hundred bytes.
  size_t preferred_row_bytes() const override { return retains_panels() ? 2048 : 8192; }

  void Run(StepContext& context) override {
    for (size_t first_row = 0; std::optional<Panel>& panel : panels_) {
      const size_t row_count = std::min(panel_rows_, step_.matrix.rows.size() - first_row);
      if (!panel) panel.emplace(step_, first_row, row_count, context.poller);
      if (context.poller.cancelled()) return;
      PanelProduct(kernel_, step_, *panel, first_row, row_count, context).Run();
      if (!retains_panels()) panel.reset();
      first_row += row_count;
    }
  }

 private:
  bool retains_panels() const {
    return step_.matrix.rows.size() * RoundUp(step_.matrix.columns.size(), kBlockColumns) <=
           kMaxRetainedEntries;
  }

  const simd::RowKernel& kernel_;
  const Step& step_;
  const size_t panel_rows_;
  std::vector<std::optional<Panel>> panels_;
};

}  // namespace

std::unique_ptr<PreparedStep> PrepareMatrixStep(const simd::RowKernel& kernel, const Step& step) {
  return std::make_unique<MatrixStep>(kernel, step);
}

}  // namespace parityd::cpu
