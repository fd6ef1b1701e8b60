#include "engine/devices/opencl/pass.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/arithmetic.h"
#include "engine/devices/opencl/in_place_tile.h"

namespace parityd {
namespace {

using kernel::kSegmentBytes;

constexpr size_t kVectorBytes = 16;
// The largest task, and its share of the padding between launches.
constexpr size_t kMaxTaskBytes =
    std::max(sizeof(kernel::TransformTask), sizeof(kernel::DigestTask)) + kVectorBytes;
// An upper bound on the alignment padding of one part, in bytes or in vectors.
constexpr size_t kMaxPadding = 96;

// In vectors.
size_t GetRowPitch(size_t shard_bytes, size_t stripe_count) {
  return RoundUp(shard_bytes * stripe_count, kBlockBytes) / kVectorBytes;
}

size_t CountSegments(const ShardRuns& runs) {
  size_t count = 0;
  for (const ShardRuns::Run& run : runs.runs) count += DivideUp(run.range.bytes(), kSegmentBytes);
  return count;
}

}  // namespace

Pass::Pass(PassLimits limits, std::span<uint8_t> upload_staging,
           std::span<uint8_t> download_staging, const PinnedRanges& pinned)
    : work_vectors_(limits.work_buffer_bytes / kVectorBytes),
      max_matrix_vectors_(work_vectors_ / 4),
      inputs_(TransferLayout::Direction::kUpload, upload_staging, limits.transfer_buffer_bytes,
              pinned),
      outputs_(TransferLayout::Direction::kDownload, download_staging, limits.transfer_buffer_bytes,
               pinned) {}

void Pass::Clear() {
  inputs_.Clear();
  outputs_.Clear();
  used_work_vectors_ = 0;
  launches_ = final_launches_ = {};
  plans_.clear();
  reports_.clear();
  pending_reports_.clear();
  external_memory_.clear();
  writes_external_memory_ = false;
}

Pass::PlanResources Pass::GetPlanResources(const Plan& plan) const {
  const bool is_new = !plans_.contains(&plan);
  PlanResources total;
  for (const Step& step : plan.steps) {
    const StepResources resources = GetStepResources(step, max_matrix_vectors_);
    total.steps.slot_rows = std::max(total.steps.slot_rows, resources.slot_rows);
    total.steps.phases += resources.phases;
    if (!is_new) continue;
    total.steps.matrix_vectors = std::max(total.steps.matrix_vectors, resources.matrix_vectors);
    for (const auto array : GetStepArrays(step)) {
      ++total.array_count;
      total.array_bytes += array.size();
    }
  }
  return total;
}

void Pass::AddPlan(const Plan& plan, const PlanResources& resources) {
  const auto [entry, is_new] = plans_.try_emplace(&plan);
  if (!is_new) return;
  entry->second.matrix = AllocateWork(resources.steps.matrix_vectors);
  for (const Step& step : plan.steps) {
    std::vector<uint32_t>& offsets = entry->second.arrays.emplace_back();
    for (const auto array : GetStepArrays(step)) {
      const uint8_t* start = array.data();
      inputs_.AddShards({&start, 1}, 0, array.size(), {&offsets.emplace_back(), 1});
    }
  }
}

uint32_t Pass::AllocateWork(size_t vector_count) {
  constexpr size_t kCacheLineVectors = 8;
  return std::exchange(used_work_vectors_,
                       RoundUp(used_work_vectors_ + vector_count, kCacheLineVectors));
}

bool Pass::TryAdd(Tile& tile, const TilePart& part, const MultiplyChoice& choice) {
  const Plan& plan = *tile.plan;
  const PlanResources resources = GetPlanResources(plan);
  const size_t digest_count =
      tile.shard_count() *
      DivideUp(part.stripe_count * RoundUp(part.bytes, kBlockBytes), kSegmentBytes);
  const size_t task_count =
      launches_.task_count() + final_launches_.task_count() + 2 * resources.steps.phases + 4;
  const size_t work_vectors =
      resources.steps.matrix_vectors +
      (plan.row_count() + resources.steps.slot_rows) * GetRowPitch(part.bytes, part.stripe_count);
  if (used_work_vectors_ + work_vectors + kMaxPadding > work_vectors_) return false;

  std::optional<InPlaceTile> in_place;
  if (!tile.external_memory.empty()) in_place.emplace(tile, external_memory_);
  if (in_place && in_place->memory().size() > kernel::kExternalBufferCount) return false;
  const Tile& transferred = in_place ? in_place->host_tile() : tile;
  const size_t input_count = transferred.inputs.size();
  const size_t output_count = transferred.outputs.size();

  const bool is_strided = tile.stripes.count > 1 && transferred.shard_count() > 0;
  const size_t table_bytes = transferred.shard_count() * sizeof(uint32_t) * (is_strided ? 2 : 1);
  ShardRuns input_runs;
  ShardRuns output_runs;
  size_t checksum_count = 0;
  if (is_strided) {
    const auto find_runs = [&](const TransferLayout& layout, std::span<const uint8_t* const> shards,
                               size_t stride) {
      // A change in a gap needs a run on a private copy, which a tile in place cannot have.
      return layout.FindRuns({shards,
                              (tile.stripes.first + part.first_stripe) * stride + part.offset,
                              part.bytes, part.stripe_count, stride, /*allows_gaps=*/!in_place});
    };
    input_runs = find_runs(inputs_, transferred.inputs, tile.stripes.input_stride);
    output_runs = find_runs(outputs_, transferred.outputs, tile.stripes.output_stride);
    checksum_count = DivideUp(table_bytes, kSegmentBytes) + CountSegments(input_runs) +
                     CountSegments(output_runs);
  }
  const bool shards_fit =
      is_strided ? inputs_.HasCapacity(input_runs, resources.array_count, resources.array_bytes) &&
                       outputs_.HasCapacity(output_runs, 0, 0)
                 : inputs_.HasCapacity(input_count + resources.array_count,
                                       input_count * part.bytes + resources.array_bytes) &&
                       outputs_.HasCapacity(output_count, output_count * part.bytes);
  const size_t upload_metadata_bytes = table_bytes + checksum_count * sizeof(kernel::Segment) +
                                       task_count * kMaxTaskBytes +
                                       (in_place ? 2 * in_place->GetTableBytes() : 0);
  const size_t download_metadata_bytes =
      digest_count * sizeof(kernel::Digest) + checksum_count * sizeof(kernel::Checksum);
  if (!shards_fit || upload_metadata_bytes + kMaxPadding > inputs_.free_metadata_bytes() ||
      download_metadata_bytes + kMaxPadding > outputs_.free_metadata_bytes()) {
    return false;
  }

  const kernel::ShardTable table{.shard_bytes = static_cast<uint32_t>(part.bytes),
                                 .stripe_count = static_cast<uint32_t>(part.stripe_count),
                                 .is_split = plan.field->layout() == Layout::kSplit,
                                 .starts_offset = inputs_.AllocateMetadata(table_bytes),
                                 .strides_offset = kernel::kInvalidOffset};
  kernel::DigestTask task{
      .inputs = table,
      .outputs = table,
      .field = static_cast<uint32_t>(plan.field->id()),
      .nonce = static_cast<uint32_t>(random_()),
      .digests_offset = outputs_.AllocateMetadata(digest_count * sizeof(kernel::Digest))};
  task.inputs.shard_count = plan.input_count;
  task.outputs.shard_count = plan.output_count;
  task.outputs.starts_offset += input_count * sizeof(uint32_t);
  DigestReport& report = reports_.emplace_back(&tile, part);
  DigestResults results{task.nonce,
                        outputs_.GetStagedArray<kernel::Digest>(task.digests_offset, digest_count)};
  // The plan's arrays may take the staging that runs need, and shards' gaps the arrays' capacity.
  if (is_strided) {
    results.checksums = AddRuns(input_runs, output_runs, task.nonce + digest_count, task, report);
  }
  AddPlan(plan, resources);
  if (!is_strided) AddShards(transferred, task, report);

  kernel::DigestTask coding_task = task;
  if (in_place) {
    // No CRC compares external shards with the host's view of them, so the digest has its own
    // table: a corrupt one then fails the equations.
    coding_task = in_place->AddShardTables(task, part, inputs_);
    task = in_place->AddShardTables(task, part, inputs_);
    in_place->AddExternalRanges(report);
    external_memory_ = in_place->memory();
    writes_external_memory_ |= in_place->writes_external_memory();
  }
  pending_reports_.push_back(
      {&tile, AddCodingTasks(plan, resources, coding_task, choice), results});
  final_launches_.Add(0, KernelKind::kDigest, task,
                      DivideUp(digest_count, kernel::kClustersPerGroup));
  return true;
}

void Pass::AddShards(const Tile& tile, kernel::DigestTask& task, DigestReport& report) {
  const TilePart& part = report.part;
  const auto starts =
      inputs_.GetStagedArray<uint32_t>(task.inputs.starts_offset, tile.shard_count());
  const size_t offset_in_tile = part.offset - tile.offset;
  inputs_.AddShards(tile.inputs, tile.input_offset() + offset_in_tile, part.bytes,
                    starts.first(tile.inputs.size()));
  outputs_.AddShards(tile.outputs, tile.output_offset() + offset_in_tile, part.bytes,
                     starts.last(tile.outputs.size()));
  report.input_range_count = tile.inputs.size();
  report.ranges.resize(tile.shard_count());
  for (size_t i = 0; i < tile.shard_count(); ++i) {
    report.ranges[i] = {tile.shard(i) + part.offset, part.bytes};
  }
}

std::span<const kernel::Checksum> Pass::AddRuns(ShardRuns& input_runs, ShardRuns& output_runs,
                                                uint32_t checksum_nonce, kernel::DigestTask& task,
                                                DigestReport& report) {
  const size_t shard_count = input_runs.shards.size() + output_runs.shards.size();
  const auto tables = inputs_.GetStagedArray<uint32_t>(task.inputs.starts_offset, 2 * shard_count);
  task.inputs.strides_offset = task.inputs.starts_offset + shard_count * sizeof(uint32_t);
  task.outputs.strides_offset = task.outputs.starts_offset + shard_count * sizeof(uint32_t);

  std::vector<kernel::Segment> segments;
  const auto add_range = [&](const HostRange& range, size_t device_offset) {
    report.ranges.push_back(range);
    for (size_t done = 0; done < range.bytes(); done += kSegmentBytes) {
      segments.emplace_back(device_offset + done,
                            std::min<size_t>(kSegmentBytes, range.bytes() - done));
    }
  };
  const auto add_runs = [&](TransferLayout& layout, ShardRuns& runs, size_t shard) {
    layout.AddRuns(runs);
    for (const ShardRuns::Run& run : runs.runs) add_range(run.range, run.device_offset);
    for (const auto& [run, offset] : runs.shards) {
      tables[shard] = runs.runs[run].device_offset + offset;
      tables[shard_count + shard++] = runs.runs[run].device_stride;
    }
  };
  // A corrupt table would mislead the coding and digest kernels alike, so it has a CRC too.
  add_range({reinterpret_cast<uint8_t*>(tables.data()), tables.size_bytes()},
            task.inputs.starts_offset);
  add_runs(inputs_, input_runs, 0);
  report.input_range_count = report.ranges.size();
  const uint32_t input_segment_count = segments.size();
  add_runs(outputs_, output_runs, input_runs.shards.size());

  const kernel::ChecksumTask checksum{
      .segments_offset = inputs_.AllocateMetadata(std::span(segments).size_bytes()),
      .segment_count = static_cast<uint32_t>(segments.size()),
      .input_segment_count = input_segment_count,
      .nonce = checksum_nonce,
      .checksums_offset = outputs_.AllocateMetadata(segments.size() * sizeof(kernel::Checksum))};
  std::ranges::copy(
      segments,
      inputs_.GetStagedArray<kernel::Segment>(checksum.segments_offset, segments.size()).begin());
  final_launches_.Add(0, KernelKind::kChecksum, checksum,
                      DivideUp(segments.size(), kernel::kClustersPerGroup));
  return outputs_.GetStagedArray<kernel::Checksum>(checksum.checksums_offset, segments.size());
}

uint32_t Pass::AddCodingTasks(const Plan& plan, const PlanResources& resources,
                              const kernel::DigestTask& task, const MultiplyChoice& choice) {
  const size_t pitch = GetRowPitch(task.inputs.shard_bytes, task.inputs.stripe_count);
  kernel::RowsTask rows{
      .shards = task.inputs,
      .pitch = static_cast<uint32_t>(pitch),
      .first_row = AllocateWork((plan.row_count() + resources.steps.slot_rows) * pitch),
      .flag_offset = plan.check_count > 0 ? outputs_.AllocateMetadata(sizeof(uint32_t))
                                          : uint32_t{kernel::kInvalidOffset}};
  launches_.Add(0, KernelKind::kGather, rows,
                DivideUp(plan.input_count * pitch, kernel::kRowVectorsPerGroup));

  PlanOffsets& offsets = plans_.at(&plan);
  for (size_t i = 0, phase = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    AddStepTasks(step,
                 {.arrays = offsets.arrays[i],
                  .pitch = rows.pitch,
                  .first_row = rows.first_row,
                  .slots = rows.first_row + plan.row_count() * rows.pitch,
                  .matrix = offsets.matrix,
                  .max_matrix_vectors = max_matrix_vectors_,
                  .expands = !offsets.is_expanded,
                  .multiply = choice.Get(step.matrix.rows.size(), step.matrix.columns.size())},
                 phase, launches_);
  }
  offsets.is_expanded = true;

  rows.shards = task.outputs;
  rows.check_rows = plan.check_count;
  rows.first_row += plan.first_output() * pitch;
  if (const size_t row_count = plan.output_count + plan.check_count; row_count > 0) {
    final_launches_.Add(0, KernelKind::kScatter, rows,
                        DivideUp(row_count * pitch, kernel::kRowVectorsPerGroup));
  }
  return rows.flag_offset;
}

std::vector<Launch> Pass::FinalizeLaunches() {
  std::vector<Launch> launches = launches_.TakeLaunches();
  for (Launch& launch : final_launches_.TakeLaunches()) launches.push_back(std::move(launch));
  StageTasks(launches);
  return launches;
}

void Pass::StageTasks(std::span<Launch> launches) {
  for (Launch& launch : launches) {
    launch.tasks_offset = inputs_.AllocateMetadata(launch.tasks.size());
    std::ranges::copy(
        launch.tasks,
        inputs_.GetStagedArray<uint8_t>(launch.tasks_offset, launch.tasks.size()).begin());
  }
}

bool Pass::ReadDigestReports() {
  for (size_t i = 0; const auto& [tile, flag_offset, results] : pending_reports_) {
    DigestReport& report = reports_[i++];
    if (!digest_reader_.Read(results, report)) return false;
    report.consistent = flag_offset == kernel::kInvalidOffset ||
                        outputs_.GetStagedArray<uint32_t>(flag_offset, 1)[0] == 0;
    tile->consistent &= report.consistent;
  }
  return true;
}

}  // namespace parityd
