#include "engine/devices/shard_checker.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/crc32c.h"
#include "engine/field/row_arithmetic.h"

namespace parityd {

ShardChecker::ShardChecker(const Tile& tile, HostCheck& check, RowBuffer& buffer)
    : tile_(tile),
      check_(check),
      buffer_(buffer),
      kernel_(GetTestedKernel()),
      tower_(simd::Tower::Get(*tile.plan->field)),
      shards_(tile.shard_count()) {
  check.finished = false;
  std::ranges::fill(check.crcs, 0);
  AddEquations(*check.result_equations, check.results_satisfied);
  AddEquations(*check.spare_equations, check.spares_satisfied);
}

void ShardChecker::AddEquations(const Plan& equations, bool& satisfied) {
  satisfied = true;
  for (size_t first = 0; first < equations.check_count; first += kGroupRows) {
    EquationGroup& group = groups_.emplace_back(
        &satisfied, std::min<size_t>(kGroupRows, equations.check_count - first));
    group.factors.resize(tile_.shard_count());
    for (const Step& step : equations.steps) {
      for (size_t column = 0; column < step.matrix.columns.size(); ++column) {
        for (size_t row = 0; row < group.row_count; ++row) {
          group.factors[step.source + column][row] =
              tower_.ToFactor(step.matrix.At(first + row, column));
        }
      }
    }
  }
}

void ShardChecker::BeginPass(const TilePass& pass) {
  pass_ = pass;
  const RowArray rows =
      buffer_.AllocateRows(groups_.size() * kGroupRows + kBlockShards, pass.row_bytes());
  packed_rows_ = rows;
  for (size_t row = kBlockShards; EquationGroup& group : groups_) {
    group.sums = {rows[row], rows.stride};
    std::memset(rows[row], 0, group.row_count * rows.stride);
    row += kGroupRows;
  }
  for (size_t i = 0; i < shards_.size(); ++i) {
    shards_[i] = tile_.shard(i, pass.first_stripe) + pass.offset;
  }
  checked_bytes_.assign(shards_.size(), 0);
}

void ShardChecker::FinishPass(CancellationPoller& poller) {
  pass_.is_packed() ? CheckPackedShards(poller) : CheckRemainingStrips(poller);
  const bool is_covered =
      std::ranges::all_of(checked_bytes_, [&](size_t bytes) { return bytes == pass_.bytes; });
  for (const EquationGroup& group : groups_) {
    for (size_t row = 0; row < group.row_count; ++row) {
      *group.satisfied &= IsZeroRow(group.sums[row], pass_.row_bytes());
    }
  }
  check_.results_satisfied &= is_covered;
}

void ShardChecker::CheckRemainingStrips(CancellationPoller& poller) {
  constexpr size_t kStripBytes = 2048;
  Prefetcher prefetcher;
  CheckQueuedStrips(prefetcher);
  std::vector<uint32_t> remaining_shards;
  for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
    if (checked_bytes_[shard] < pass_.bytes) remaining_shards.push_back(shard);
  }
  prefetcher.Start(shards_, remaining_shards, pass_.bytes, kStripBytes);
  for (size_t offset = 0; offset < pass_.bytes; offset += kStripBytes) {
    const size_t bytes = std::min(kStripBytes, pass_.bytes - offset);
    for (const uint32_t shard : remaining_shards) {
      if (poller.Poll(bytes * kGroupRows)) return;
      prefetcher.Advance(1);
      AddStrip(shard, offset, bytes, prefetcher);
    }
  }
  CheckQueuedStrips(prefetcher);
}

void ShardChecker::CheckPackedShards(CancellationPoller& poller) {
  const ShardPacker packer(tile_, pass_);
  std::array<const uint8_t*, kBlockShards> rows{};
  for (size_t first = 0; first < shards_.size() && !poller.Poll(0);) {
    const size_t end = first < tile_.inputs.size() ? tile_.inputs.size() : shards_.size();
    const size_t count = std::min(kBlockShards, end - first);
    for (size_t i = 0; i < count; ++i) {
      ExtendCrc(first + i, 0, pass_.bytes);
      checked_bytes_[first + i] = pass_.bytes;
      queued_shards_[i] = first + i;
      rows[i] = packed_rows_[i];
    }
    packer.PackShards(first, count, packed_rows_);
    AddToSums({rows.data(), count}, 0, pass_.row_bytes(), {});
    poller.Poll(count * pass_.row_bytes() * kGroupRows);
    first += count;
  }
}

// The CRC is read after the device's access and before the equations', so a concurrent change of
// a shared shard that affects only the CRC must be both made and reverted in that interval.
void ShardChecker::CheckQueuedStrips(Prefetcher& prefetcher) {
  const size_t count = std::exchange(queued_count_, 0);
  if (count == 0) return;
  std::array<const uint8_t*, kBlockShards> rows{};
  for (size_t i = 0; i < count; ++i) {
    ExtendCrc(queued_shards_[i], queued_offset_, queued_bytes_);
    rows[i] = shards_[queued_shards_[i]] + queued_offset_;
  }
  AddToSums({rows.data(), count}, queued_offset_, queued_bytes_, prefetcher.TakeStrips(count));
}

void ShardChecker::ExtendCrc(size_t shard, size_t offset, size_t bytes) {
  if (check_.crcs.empty()) return;
  check_.crcs[shard] = Crc32c({shards_[shard] + offset, bytes}, check_.crcs[shard]);
}

void ShardChecker::AddToSums(simd::RowList rows, size_t offset, size_t bytes,
                             simd::RowList prefetch) {
  for (const EquationGroup& group : groups_) {
    std::array<simd::Tower::Factor, kBlockShards * kGroupRows> factors{};
    for (size_t i = 0; i < rows.size(); ++i) {
      std::ranges::copy(group.factors[queued_shards_[i]], &factors[i * kGroupRows]);
    }
    if (std::ranges::all_of(factors, &simd::Tower::Factor::is_zero)) continue;
    std::array<uint8_t*, kGroupRows> sums{};
    for (size_t row = 0; row < kGroupRows; ++row) sums[row] = group.sums[row] + offset;
    const std::span targets(sums.data(), group.row_count);
    kernel_.MultiplyShards(tower_, {.factors = factors.data(),
                                    .sources = rows,
                                    .addends = targets,
                                    .targets = targets,
                                    .bytes = bytes,
                                    .prefetch = std::exchange(prefetch, {})});
  }
}

}  // namespace parityd
