#include "engine/devices/opencl/opencl_device.h"

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"
#include "engine/devices/known_answers.h"
#include "engine/devices/opencl/in_place_self_test.h"
#include "engine/devices/opencl/pipeline.h"
#include "engine/devices/opencl/program_cache.h"
#include "kernels/tasks.h"

namespace parityd {
namespace {

constexpr char kPortable[] = "portable";
constexpr char kTensor[] = "tensor";

// A larger pool would not be used: the largest useful tile is about a gigabyte.
constexpr uint64_t kMaxPoolBytes = 12288 * kMiB;

uint64_t ChoosePoolBytes(const FoundDevice& found, const OpenClOptions& options) {
  if (options.memory_bytes != 0) return std::min(options.memory_bytes, kMaxPoolBytes);
  return std::min(found.info.memory_bytes / 4,
                  found.has_unified_memory ? options.max_default_host_pool_bytes : kMaxPoolBytes);
}

// Six slots saturate the bus. A small pool has fewer, so that a stripe with many shards still fits.
int ChooseSlotCount(uint64_t pool_bytes) {
  return static_cast<int>(std::clamp<uint64_t>(pool_bytes / (32 * kMiB), 1, 6));
}

// A third each for the work buffer, the input buffers and the output buffers.
PassLimits DividePool(const DeviceInfo& info, uint64_t pool_bytes) {
  const auto limit = [&](uint64_t bytes) {
    return std::min(bytes, info.max_allocation_bytes) / 4096 * 4096;
  };
  return {.transfer_buffer_bytes = limit(pool_bytes / 3 / ChooseSlotCount(pool_bytes)),
          .work_buffer_bytes = limit(pool_bytes / 3)};
}

std::string GetTensorBuildFlags(const std::string& multiply, uint32_t nvidia_generation) {
  if (multiply != kTensor) return "-DSTAGES=3";
  // Only Hopper lets a kernel declare more than 48 KiB of local memory.
  return nvidia_generation == 9 ? "-DINLINE_PTX -DSTAGES=8" : "-DINLINE_PTX -DSTAGES=3";
}

class PipelinedDevice final : public OpenClDevice {
 public:
  PipelinedDevice(const FoundDevice& found, const OpenClOptions& options)
      : info_(found.info),
        nvidia_generation_(found.nvidia_generation),
        options_(options),
        copies_host_pointers_(found.copies_host_pointers),
        pool_bytes_(ChoosePoolBytes(found, options)),
        limits_(DividePool(info_, pool_bytes_)),
        pipeline_(cl::Device(found.handle, true), ChooseSlotCount(pool_bytes_), limits_,
                  options.profile) {
    if (found.has_unified_memory) info_.host_pool_bytes = pool_bytes_;
    info_.uuid = found.uuid;
  }

  absl::Status LoadKernels(const std::vector<std::string>& multiplies);

  const DeviceInfo& info() const override { return info_; }
  const std::vector<std::string>& rejections() const override { return rejections_; }
  // Each further tile costs about 60 us of driver calls, and rows of 4 KiB transfer slowly.
  BatchingHints batching_hints() const override {
    return {.max_concurrent_batches = ChooseSlotCount(pool_bytes_),
            .batch_bytes = 64 * kMiB,
            .min_tile_width = size_t{64} << 10,
            .min_split_bytes = info_.is_gpu() ? 6 * kMiB : 0,
            .min_split_width = size_t{5} << 10};
  }
  CostModel costs() const override {
    const bool tensor = choice_.Get(1024, 1024) == KernelKind::kTensorMultiply;
    return tensor ? CostModel{.butterfly = 16, .transform_slot = 40}
                  : CostModel{.butterfly = 4, .transform_slot = 10};
  }

  absl::StatusOr<StageSeconds> RunBatch(std::span<Tile> batch, OutputWriteGuard& guard) override {
    return CatchOpenCl(info_.name, [&] { return RunInPasses(batch, guard); });
  }
  absl::StatusOr<KernelSeconds> TimeKernels(Tile& tile, int repeat_count) override;
  absl::StatusOr<Pin> PinMemory(const std::shared_ptr<uint8_t>& memory, size_t bytes) override {
    return CatchOpenCl(info_.name, [&]() -> absl::StatusOr<Pin> {
      return pipeline_.PinMemory(memory, bytes, !copies_host_pointers_);
    });
  }
  absl::StatusOr<Pin> ImportMemory(const std::shared_ptr<const ExternalMemory>& memory,
                                   const std::optional<NonceExchange>& nonces) override;

 private:
  absl::Status LoadInPlaceKernels();
  absl::Status ExchangeNonces(const ExternalMemory* memory, NonceExchange nonces);
  void BuildKernels(std::initializer_list<const char*> files, const std::string& flags,
                    std::initializer_list<std::pair<KernelKind, const char*>> kernels,
                    bool in_place = false);
  absl::Status ValidateKernel(const std::string& multiply);
  void ChooseMultiplyKernels();
  absl::StatusOr<StageSeconds> RunInPasses(std::span<Tile> batch, OutputWriteGuard& guard);
  absl::Status AddTile(Tile& tile, Pipeline::BufferSlot& slot, OutputWriteGuard& guard,
                       StageSeconds& seconds);
  absl::Status RunPass(Pipeline::BufferSlot& slot, OutputWriteGuard& guard, StageSeconds& seconds);
  absl::Status ComputePass(Pipeline::BufferSlot& slot, OutputWriteGuard& guard,
                           StageSeconds& seconds);

  DeviceInfo info_;
  uint32_t nvidia_generation_;
  OpenClOptions options_;
  bool copies_host_pointers_;
  uint64_t pool_bytes_;
  PassLimits limits_;
  Pipeline pipeline_;
  MultiplyChoice choice_;
  std::vector<std::string> rejections_;
  std::mutex in_place_mutex_;
  bool has_in_place_kernels_ = false;
};

void PipelinedDevice::BuildKernels(
    std::initializer_list<const char*> files, const std::string& flags,
    std::initializer_list<std::pair<KernelKind, const char*>> kernels, bool in_place) {
  std::string source = options_.source("tasks.h") + options_.source("common.cl");
  for (const char* file : files) {
    absl::StrAppend(&source, "#line 1 \"", file, "\"\n", options_.source(file));
  }
  const cl::Program program = BuildProgram(pipeline_.context(), info_, source,
                                           "-cl-std=CL1.2 " + flags, options_.cache_directory);
  for (const auto& [kind, name] : kernels)
    pipeline_.SetKernel(kind, cl::Kernel(program, name), in_place);
}

// Also selects the kernel for every shape.
absl::Status PipelinedDevice::ValidateKernel(const std::string& multiply) {
  return CatchOpenCl(info_.name, [&] {
    const bool tensor = multiply != kPortable;
    if (tensor) {
      BuildKernels({"tensor_instructions.cl", "tensor_multiply.cl"},
                   GetTensorBuildFlags(multiply, nvidia_generation_),
                   {{KernelKind::kTensorMultiply, "tensor_multiply"}});
    }
    choice_ = MultiplyChoice(tensor ? KernelKind::kTensorMultiply : KernelKind::kPortableMultiply);
    RETURN_IF_ERROR(CheckKnownAnswers(*this));
    info_.kernels.push_back(multiply);
    return absl::OkStatus();
  });
}

absl::Status PipelinedDevice::LoadKernels(const std::vector<std::string>& multiplies) {
  using enum KernelKind;
  BuildKernels({"rows.cl", "expand.cl", "portable_multiply.cl", "transform.cl", "digest.cl"},
               // The portable multiply is a quarter faster with two groups on each multiprocessor.
               nvidia_generation_ > 0 ? "-DLIMITED_REGISTERS -cl-nv-maxrregcount=128" : "",
               {{kGather, "gather"},
                {kScatter, "scatter"},
                {kExpand, "expand"},
                {kPortableMultiply, "portable_multiply"},
                {kTransform, "transform"},
                {kChecksum, "checksum"},
                {kDigest, "digest"}});
  for (size_t i = 0; i + 1 < multiplies.size(); ++i) {
    if (const absl::Status status = ValidateKernel(multiplies[i]); !status.ok()) {
      rejections_.push_back(absl::StrCat(multiplies[i], " kernel: ", status.message()));
    }
  }
  // The required kernel is tested last, to show that no rejected kernel has broken the context.
  RETURN_IF_ERROR(ValidateKernel(multiplies.back()));
  if (info_.kernels.size() > 1) ChooseMultiplyKernels();
  info_.kernels.emplace_back("fft");
  return absl::OkStatus();
}

// They are built for the first import, so a daemon without device buffers never runs them.
absl::Status PipelinedDevice::LoadInPlaceKernels() {
  using enum KernelKind;
  const std::lock_guard lock(in_place_mutex_);
  if (has_in_place_kernels_) return absl::OkStatus();
  BuildKernels({"rows.cl", "digest.cl"}, "-DIN_PLACE",
               {{kGather, "gather"}, {kScatter, "scatter"}, {kDigest, "digest"}},
               /*in_place=*/true);
  RETURN_IF_ERROR(TestInPlaceKernels(*this, pipeline_));
  has_in_place_kernels_ = true;
  return absl::OkStatus();
}

absl::StatusOr<Device::Pin> PipelinedDevice::ImportMemory(
    const std::shared_ptr<const ExternalMemory>& memory,
    const std::optional<NonceExchange>& nonces) {
  return CatchOpenCl(info_.name, [&]() -> absl::StatusOr<Pin> {
    RETURN_IF_ERROR(LoadInPlaceKernels());
    ASSIGN_OR_RETURN(Pin pin, pipeline_.importer().Import(memory));
    if (nonces) RETURN_IF_ERROR(ExchangeNonces(memory.get(), *nonces));
    return pin;
  });
}

absl::Status PipelinedDevice::ExchangeNonces(const ExternalMemory* memory, NonceExchange nonces) {
  const auto external = pipeline_.importer().FindBuffers({&memory, 1}).value();
  const auto transfer = [&](std::string& nonce, bool upload) {
    pipeline_.TransferExternal(external, memory->addresses.size() - nonce.size(),
                               {reinterpret_cast<uint8_t*>(nonce.data()), nonce.size()}, upload);
  };
  std::string found(nonces.from_client.size(), 0);
  transfer(found, /*upload=*/false);
  if (found != nonces.from_client) {
    return InvalidArgument(
        "the descriptor's memory lacks the client's nonce at the end of its %d bytes; expected the "
        "descriptor and the size of one whole allocation",
        memory->addresses.size());
  }
  transfer(nonces.to_client, /*upload=*/true);
  return absl::OkStatus();
}

// Neither kernel's time depends on its data, so they run on the current contents of the work
// buffer.
void PipelinedDevice::ChooseMultiplyKernels() {
  const size_t sample_vectors =
      std::min(32 * kMiB, limits_.work_buffer_bytes / 2) / sizeof(cl_uint4);
  const Pipeline::SlotLease slot = pipeline_.AcquireSlot();
  const auto time_kernel = [&](size_t rows, size_t columns, KernelKind kind) {
    const Step step{.target = static_cast<uint32_t>(columns),
                    .matrix = {.rows = MakeConsecutivePoints(0, rows),
                               .columns = MakeConsecutivePoints(0, columns)}};
    LaunchList list;
    size_t phase = 0;
    AddStepTasks(step,
                 {.pitch = static_cast<uint32_t>(sample_vectors / (rows + columns) / 8 * 8),
                  .matrix = static_cast<uint32_t>(sample_vectors),
                  .max_matrix_vectors = sample_vectors,
                  .expands = false,
                  .multiply = kind},
                 phase, list);
    std::vector<Launch> launches = list.TakeLaunches();
    slot->pass->Clear();
    slot->pass->StageTasks(launches);
    pipeline_.Compute(*slot, launches);
    return pipeline_.TimeLaunches(*slot, launches, 4);
  };
  for (const size_t rows : MultiplyChoice::kRows) {
    for (const size_t columns : MultiplyChoice::kColumns) {
      using enum KernelKind;
      const bool tensor = time_kernel(rows, columns, kTensorMultiply) <
                          time_kernel(rows, columns, kPortableMultiply);
      choice_.Set(rows, columns, tensor ? kTensorMultiply : kPortableMultiply);
    }
  }
}

// Kernels write external memory before anything can be verified, so they need the guard's consent.
absl::Status PipelinedDevice::ComputePass(Pipeline::BufferSlot& slot, OutputWriteGuard& guard,
                                          StageSeconds& seconds) {
  Pass& pass = *slot.pass;
  const absl::Cleanup release_buffers = [&] { slot.external = {}; };
  if (!pass.external_memory().empty()) {
    auto external = pipeline_.importer().FindBuffers(pass.external_memory());
    if (!external) return absl::InternalError("a device buffer was released during its job");
    slot.external = *std::move(external);
  }
  if (pass.writes_external_memory()) RETURN_IF_ERROR(guard.AllowWrites({}));
  try {
    seconds += pipeline_.Compute(slot, pass.FinalizeLaunches(),
                                 [&] { guard.OnPassSubmitted(pass.reports()); });
  } catch (const cl::Error& error) {
    if (!pass.writes_external_memory() || !slot.kernels_may_run) throw;
    return absl::AbortedError(ConvertOpenClError(error, info_.name).message());
  }
  if (pass.writes_external_memory()) guard.FinishWrites({});
  return absl::OkStatus();
}

absl::Status PipelinedDevice::RunPass(Pipeline::BufferSlot& slot, OutputWriteGuard& guard,
                                      StageSeconds& seconds) {
  Pass& pass = *slot.pass;
  RETURN_IF_ERROR(ComputePass(slot, guard, seconds));
  if (!pass.ReadDigestReports()) {
    return absl::DataLossError(info_.name + " gave a wrong result: a digest has the wrong nonce");
  }
  RETURN_IF_ERROR(guard.AllowWrites(pass.reports()));
  seconds += pipeline_.DownloadOutputs(slot);
  guard.FinishWrites(pass.reports());
  pass.Clear();
  return absl::OkStatus();
}

// Adds the tile to the slot's pass, in parts if necessary, and runs each pass that becomes full.
absl::Status PipelinedDevice::AddTile(Tile& tile, Pipeline::BufferSlot& slot,
                                      OutputWriteGuard& guard, StageSeconds& seconds) {
  if (!tile.external_memory.empty() && !pipeline_.importer().FindBuffers(tile.external_memory)) {
    tile.cancelled = true;
    tile.error = absl::NotFoundError(
        info_.name + " could not import a device buffer again after a fault; allocate another");
    return absl::OkStatus();
  }
  tile.consistent = true;
  const size_t end_offset = tile.offset + tile.bytes;
  size_t max_bytes = tile.bytes;
  TilePart part{.offset = tile.offset, .stripe_count = tile.stripes.count};
  while (part.first_stripe < tile.stripes.count) {
    part.bytes = std::min(max_bytes, end_offset - part.offset);
    part.stripe_count = std::min(part.stripe_count, tile.stripes.count - part.first_stripe);
    if (slot.pass->TryAdd(tile, part, choice_)) {
      part.offset += part.bytes;
      if (part.offset < end_offset) continue;
      part.offset = tile.offset;
      part.first_stripe += part.stripe_count;
    } else if (!slot.pass->empty()) {
      RETURN_IF_ERROR(RunPass(slot, guard, seconds));
      tile.cancelled = tile.is_cancelled && tile.is_cancelled();
      if (tile.cancelled) break;
    } else if (part.stripe_count > 1) {
      part.stripe_count = DivideUp(part.stripe_count, 2);
    } else if (part.bytes > kBlockBytes) {
      max_bytes = RoundUp(part.bytes / 2, kBlockBytes);
    } else {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "a plan of %d rows does not fit in the pool of %d bytes on %s; raise --device-memory",
          tile.plan->row_count(), pool_bytes_, info_.name));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<StageSeconds> PipelinedDevice::RunInPasses(std::span<Tile> batch,
                                                          OutputWriteGuard& guard) {
  // In address order, adjacent tiles share transfers however their jobs were interleaved.
  std::vector<std::reference_wrapper<Tile>> tiles(batch.begin(), batch.end());
  std::ranges::sort(tiles, {}, [](const Tile& tile) { return tile.shard(0) + tile.offset; });
  const Pipeline::SlotLease slot = pipeline_.AcquireSlot();
  slot->pass->Clear();
  StageSeconds seconds;
  for (Tile& tile : tiles) RETURN_IF_ERROR(AddTile(tile, *slot, guard, seconds));
  if (!slot->pass->empty()) RETURN_IF_ERROR(RunPass(*slot, guard, seconds));
  return seconds;
}

absl::StatusOr<OpenClDevice::KernelSeconds> PipelinedDevice::TimeKernels(Tile& tile,
                                                                         int repeat_count) {
  return CatchOpenCl(info_.name, [&]() -> absl::StatusOr<KernelSeconds> {
    const Pipeline::SlotLease slot = pipeline_.AcquireSlot();
    Pass& pass = *slot->pass;
    pass.Clear();
    tile.consistent = true;
    if (!pass.TryAdd(tile, {tile.offset, tile.bytes}, choice_)) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "a tile of %d x %d bytes does not fit in one pass", tile.shard_count(), tile.bytes));
    }
    const std::vector<Launch> launches = pass.FinalizeLaunches();
    pipeline_.Compute(*slot, launches);
    pass.ReadDigestReports();
    pipeline_.DownloadOutputs(*slot);
    const auto time_launches = [&](std::span<const Launch> timed) {
      return pipeline_.TimeLaunches(*slot, timed, repeat_count);
    };
    return KernelSeconds{time_launches(launches),
                         time_launches(std::span(launches).subspan(1, launches.size() - 3)),
                         time_launches(std::span(launches).last(1))};
  });
}

}  // namespace

std::vector<std::string> ListMultiplyKernels(const FoundDevice& found) {
  if (found.nvidia_generation >= 8) return {kTensor, kPortable};
  return {kPortable};
}

absl::StatusOr<std::unique_ptr<OpenClDevice>> OpenClDevice::Open(const FoundDevice& found,
                                                                 const OpenClOptions& options) {
  return CatchOpenCl(found.info.name, [&]() -> absl::StatusOr<std::unique_ptr<OpenClDevice>> {
    auto device = std::make_unique<PipelinedDevice>(found, options);
    RETURN_IF_ERROR(device->LoadKernels(options.multiply.empty() ? ListMultiplyKernels(found)
                                                                 : std::vector{options.multiply}));
    return device;
  });
}

}  // namespace parityd
