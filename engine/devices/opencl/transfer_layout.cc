#include "engine/devices/opencl/transfer_layout.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/arithmetic.h"

namespace parityd {
namespace {

constexpr size_t kAlignment = 16;
// The fixed cost of a transfer, in bytes of bus time and in bytes of memcpy time.
constexpr size_t kTransferCostInBusBytes = size_t{128} << 10;
constexpr size_t kTransferCostInMemcpyBytes = size_t{16} << 10;
// The cost of each row of a rectangular transfer. The host copies narrower rows faster.
constexpr size_t kRowCostInBusBytes = 256;
// A direct download is queued only after the pass's check, which costs another round trip.
constexpr size_t kRoundTripCostInMemcpyBytes = size_t{64} << 10;
constexpr size_t kMaxPitch = size_t{1} << 30;

size_t AlignUp(size_t bytes) { return RoundUp(bytes, kAlignment); }

// Wraps around, and so exceeds kMaxPitch, if `to` precedes `from`.
size_t GetDistance(const uint8_t* from, const uint8_t* to) {
  return reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
}

size_t FindMinPitch(std::span<const uint8_t* const> shards, size_t width) {
  size_t pitch = kMaxPitch;
  for (size_t i = 1; i < shards.size(); ++i) {
    const size_t distance = GetDistance(shards[i - 1], shards[i]);
    if (distance >= width) pitch = std::min(pitch, distance);
  }
  return pitch;
}

// Extends `transfer` by `bytes` at `host`, as more width or as one more row, if possible.
bool TryExtend(Transfer& transfer, const uint8_t* host, size_t bytes) {
  const size_t distance = GetDistance(transfer.host, host);
  if (transfer.row_count == 1 && distance == transfer.width) {
    transfer.width += bytes;
    return true;
  }
  const size_t pitch = transfer.row_count == 1 ? distance : transfer.host_pitch;
  if (bytes != transfer.width || pitch < bytes || pitch > kMaxPitch ||
      distance != transfer.row_count * pitch) {
    return false;
  }
  transfer.host_pitch = pitch;
  ++transfer.row_count;
  return true;
}

// Uploading a gap of this size costs as much as staging, or separately uploading, `bytes`.
size_t GetMaxGap(size_t bytes) {
  return std::min(kTransferCostInBusBytes,
                  bytes * (kTransferCostInBusBytes / kTransferCostInMemcpyBytes));
}

bool RequiresStaging(const HostRange& range) {
  return range.row_count > 1 && (range.width < kRowCostInBusBytes || range.pitch > kMaxPitch);
}

}  // namespace

std::vector<Transfer> SplitTransfers(std::span<const Transfer> transfers, size_t max_bytes) {
  std::vector<Transfer> parts;
  for (Transfer rest : transfers) {
    for (size_t count = DivideUp(rest.bytes(), max_bytes); count > 1; --count) {
      Transfer& part = parts.emplace_back(rest);
      if (rest.row_count == 1) {
        part.width = RoundUp(rest.width / count, kAlignment);
        rest.width -= part.width;
        rest.host += part.width;
      } else {
        part.row_count = std::max<size_t>(rest.row_count / count, 1);
        rest.row_count -= part.row_count;
        rest.host += part.row_count * rest.host_pitch;
      }
      rest.device_offset += part.bytes();
    }
    parts.push_back(rest);
  }
  return parts;
}

TransferLayout::TransferLayout(Direction direction, std::span<uint8_t> staging, size_t buffer_bytes,
                               const PinnedRanges& pinned)
    : direction_(direction), staging_(staging), buffer_bytes_(buffer_bytes), pinned_(pinned) {
  Clear();
}

void TransferLayout::Clear() {
  staged_bytes_ = staged_shard_bytes_ = 0;
  direct_end_ = staging_.size();
  direct_transfers_.clear();
  staged_outputs_.clear();
}

size_t TransferLayout::GetDirectEnd(size_t shard_count, size_t total_bytes) const {
  return direct_end_ + total_bytes + shard_count * kAlignment;
}

bool TransferLayout::HasCapacity(size_t shard_count, size_t total_bytes) const {
  return GetDirectEnd(shard_count, total_bytes) <= buffer_bytes_;
}

bool TransferLayout::HasCapacity(const ShardRuns& runs, size_t shard_count,
                                 size_t total_bytes) const {
  size_t staged_bytes = 0;
  for (const ShardRuns::Run& run : runs.runs) {
    total_bytes += run.range.bytes();
    if (RequiresStaging(run.range)) staged_bytes += AlignUp(run.range.bytes());
  }
  return staged_bytes <= free_staged_shard_bytes() &&
         HasCapacity(shard_count + runs.runs.size(), total_bytes);
}

size_t TransferLayout::free_metadata_bytes() const {
  return staging_.size() / 2 - (staged_bytes_ - staged_shard_bytes_);
}

uint32_t TransferLayout::AllocateMetadata(size_t bytes) {
  const uint32_t offset = staged_bytes_;
  staged_bytes_ += AlignUp(bytes);
  return offset;
}

bool TransferLayout::PrefersStaging(size_t bytes, const uint8_t* pinned_range_end) const {
  return pinned_range_end == nullptr || bytes < kTransferCostInMemcpyBytes ||
         (direction_ == Direction::kDownload && direct_transfers_.empty() &&
          staged_shard_bytes_ + bytes < kRoundTripCostInMemcpyBytes);
}

uint32_t TransferLayout::AddStaged(Transfer transfer) {
  transfer.device_offset = AllocateMetadata(transfer.bytes());
  staged_shard_bytes_ += AlignUp(transfer.bytes());
  if (direction_ == Direction::kDownload) {
    staged_outputs_.push_back(transfer);
    return transfer.device_offset;
  }
  for (size_t row = 0; row < transfer.row_count; ++row) {
    std::memcpy(&staging_[transfer.device_offset + row * transfer.width],
                transfer.host + row * transfer.host_pitch, transfer.width);
  }
  return transfer.device_offset;
}

uint32_t TransferLayout::AddDirect(Transfer transfer, const uint8_t* pinned_range_end) {
  const size_t bytes = transfer.bytes();
  if (transfer.row_count == 1 || transfer.host_pitch == transfer.width) {
    transfer = {transfer.host, 0, bytes};
  }
  const bool merged = !direct_transfers_.empty() && pinned_range_end != nullptr &&
                      pinned_range_end == last_pinned_range_end_ && transfer.row_count == 1 &&
                      TryExtend(direct_transfers_.back(), transfer.host, bytes);
  transfer.device_offset = merged ? direct_end_ : AlignUp(direct_end_);
  if (!merged) direct_transfers_.push_back(transfer);
  direct_end_ = transfer.device_offset + bytes;
  last_pinned_range_end_ = pinned_range_end;
  return transfer.device_offset;
}

void TransferLayout::AddShards(std::span<const uint8_t* const> shards, size_t offset, size_t width,
                               std::span<uint32_t> device_offsets) {
  size_t gap_budget = direction_ == Direction::kUpload
                          ? buffer_bytes_ - GetDirectEnd(shards.size(), shards.size() * width)
                          : 0;
  const size_t pitch = FindMinPitch(shards, width);
  const size_t max_gap = GetMaxGap(width);
  const auto get_host = [&](size_t i) { return const_cast<uint8_t*>(shards[i]) + offset; };

  for (size_t first = 0, end = 0; first < shards.size(); first = end) {
    const uint8_t* range_end = pinned_.FindRangeEnd({get_host(first), width});
    size_t row_count = 1;
    device_offsets[first] = 0;
    for (end = first + 1; range_end != nullptr && end < shards.size(); ++end) {
      const size_t distance = GetDistance(shards[end - 1], shards[end]);
      if (distance < pitch || distance > kMaxPitch || get_host(end) + width > range_end) break;
      const size_t added_rows = distance == pitch ? 1 : distance / pitch;
      const size_t gap = (added_rows - 1) * width;
      if (added_rows * pitch != distance || gap > std::min(max_gap, gap_budget)) break;
      gap_budget -= gap;
      row_count += added_rows;
      device_offsets[end] = (row_count - 1) * width;
    }

    const size_t count = end - first;
    if (PrefersStaging(count * width, range_end) &&
        count * AlignUp(width) <= free_staged_shard_bytes()) {
      for (size_t i = first; i < end; ++i) device_offsets[i] = AddStaged({get_host(i), 0, width});
    } else {
      const uint32_t base = AddDirect({get_host(first), 0, width, row_count, pitch}, range_end);
      for (size_t i = first; i < end; ++i) device_offsets[i] += base;
    }
  }
}

ShardRuns TransferLayout::FindRuns(const ShardGrid& strided) const {
  const auto& [shards, offset, width, stripe_count, stride, allows_gaps] = strided;
  ShardRuns result{.shards = std::vector<ShardRuns::Shard>(shards.size())};
  if (shards.empty()) return result;
  std::vector<uint32_t> order(shards.size());
  std::ranges::iota(order, 0);
  const auto get_start = [&](uint32_t i) { return shards[i] + offset; };
  if (!std::ranges::is_sorted(shards)) std::ranges::sort(order, {}, get_start);

  const size_t last_stripe_offset = (stripe_count - 1) * stride;
  const uint8_t* first_byte = get_start(order.front());
  result.pinned_range_end = pinned_.FindRangeEnd(
      {first_byte, GetDistance(first_byte, get_start(order.back())) + last_stripe_offset + width});
  const size_t max_gap =
      allows_gaps && direction_ == Direction::kUpload && result.pinned_range_end != nullptr
          ? kRowCostInBusBytes + GetMaxGap(width * stripe_count) / stripe_count
          : 0;

  // Each run starts as neighboring shards of the first stripe. It is at most one stride wide, so
  // that its rows do not overlap.
  for (const uint32_t shard : order) {
    HostRange* range = result.runs.empty() ? nullptr : &result.runs.back().range;
    size_t distance = range == nullptr ? 0 : GetDistance(range->start, get_start(shard));
    if (range == nullptr || distance > range->width + max_gap ||
        (stripe_count > 1 && distance + width > stride)) {
      range = &result.runs.emplace_back(HostRange{get_start(shard), 0, stripe_count, stride}).range;
      distance = 0;
    }
    range->has_gaps |= distance > range->width;
    range->width = distance + width;
    result.shards[shard] = {result.runs.size() - 1, distance};
  }
  // Rows with little or nothing between them become one linear range.
  for (auto& [range, device_stride, device_offset] : result.runs) {
    device_stride = range.width;
    if (stripe_count == 1 || stride > range.width + std::min(max_gap, kRowCostInBusBytes)) continue;
    device_stride = stride;
    range = {.start = range.start,
             .width = last_stripe_offset + range.width,
             .has_gaps = range.has_gaps || stride > range.width};
  }
  return result;
}

void TransferLayout::AddRuns(ShardRuns& runs) {
  // HasCapacity has counted only the runs that require staging, so those are added first.
  for (const bool required : {true, false}) {
    for (auto& [range, device_stride, device_offset] : runs.runs) {
      if (RequiresStaging(range) != required) continue;
      const Transfer transfer{const_cast<uint8_t*>(range.start), 0, range.width, range.row_count,
                              range.pitch};
      const bool is_staged = required || (PrefersStaging(range.bytes(), runs.pinned_range_end) &&
                                          AlignUp(range.bytes()) <= free_staged_shard_bytes());
      device_offset = is_staged ? AddStaged(transfer) : AddDirect(transfer, runs.pinned_range_end);
    }
  }
  for (auto& [range, device_stride, device_offset] : runs.runs) {
    if (device_offset < staging_.size()) range = {&staging_[device_offset], range.bytes()};
  }
}

std::vector<Transfer> TransferLayout::GetAllTransfers() const {
  std::vector<Transfer> transfers;
  if (staged_bytes_ > 0) transfers.push_back(staged_transfer());
  transfers.append_range(direct_transfers_);
  return transfers;
}

void TransferLayout::CopyStagedOutputs() const {
  for (const Transfer& transfer : staged_outputs_) {
    for (size_t row = 0; row < transfer.row_count; ++row) {
      std::memcpy(transfer.host + row * transfer.host_pitch,
                  &staging_[transfer.device_offset + row * transfer.width], transfer.width);
    }
  }
}

}  // namespace parityd
