#include "engine/verification/batch_verifier.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "engine/devices/host_check.h"
#include "engine/verification/crc_accumulator.h"
#include "engine/verification/fingerprints.h"
#include "engine/verification/parallel_crc.h"

namespace parityd {
namespace {

// Verifies each pass's fingerprints and input CRCs before its outputs are downloaded, and its
// output CRCs afterwards. A tile without digest reports is verified in host memory instead.
class BatchVerifier final : public OutputWriteGuard {
 public:
  BatchVerifier(const Device& device, std::span<Tile> batch,
                std::span<TileVerification> verifications, OutputWriteGuard& outer_guard)
      : device_(device), batch_(batch), outer_guard_(outer_guard) {
    states_.reserve(batch.size());
    for (size_t i = 0; TileVerification& verification : verifications) {
      const Tile& tile = batch[i++];
      verification.crcs.assign(tile.stripes.count > 1 ? 0 : tile.shard_count(), 0);
      states_.push_back({verification,
                         {.result_equations = &verification.equations->results,
                          .spare_equations = &verification.equations->spares,
                          .crcs = verification.crcs}});
    }
  }

  HostCheck* GetHostCheck(const Tile& tile) override { return &GetState(tile).host_check; }

  void OnPassSubmitted(std::span<const DigestReport> reports) override {
    outer_guard_.OnPassSubmitted(reports);
    std::vector<HostRange> ranges;
    for (const DigestReport& report : reports) {
      if (NeedsInputPass(report) && !HasExpectedCrcs(report))
        ranges.append_range(GetInputs(report));
    }
    host_input_crcs_ = ComputeCrcsInParallel(ranges);
  }

  absl::Status AllowWrites(std::span<const DigestReport> reports) override {
    RETURN_IF_ERROR(status_);
    const auto get_equations = [&](const DigestReport& report) {
      return GetState(*report.tile).verification.equations;
    };
    for (const std::span<const DigestReport> group :
         reports | std::views::chunk_by([&](const DigestReport& a, const DigestReport& b) {
           return get_equations(a) == get_equations(b);
         })) {
      const CheckEquations& equations = *get_equations(group.front());
      if (VerifyFingerprints(group, equations)) continue;
      if (group.front().tile->external_memory.empty()) {
        return MakeWrongResultError("its fingerprints violate the code's equations");
      }
      // A client may have written its memory between the kernels, which must fail only its tile.
      for (const DigestReport& report : group) {
        GetState(*report.tile).needs_rerun |= !VerifyFingerprints({&report, 1}, equations);
      }
    }
    RETURN_IF_ERROR(VerifyInputs(reports));
    return outer_guard_.AllowWrites(reports);
  }

  void FinishWrites(std::span<const DigestReport> reports) override {
    outer_guard_.FinishWrites(reports);
    status_.Update(VerifyOutputs(reports));
    for (const DigestReport& report : reports) RecordCoverage(report);
  }

  // Call for each tile after the batch has run.
  absl::Status FinishTile(Tile& tile) {
    RETURN_IF_ERROR(status_);
    TileState& state = GetState(tile);
    if (tile.cancelled || state.verification.rerun_on_private_copy) return absl::OkStatus();
    if (state.covered_bytes == 0 && tile.external_memory.empty())
      return VerifyInHostMemory(tile, state);
    if (state.covered_bytes != tile.bytes * tile.stripes.count ||
        state.consistent != tile.consistent) {
      return MakeWrongResultError("its digests do not cover the tile");
    }
    return absl::OkStatus();
  }

 private:
  struct TileState {
    TileVerification& verification;
    HostCheck host_check;
    size_t covered_bytes = 0;  // By digest reports, stripe after stripe.
    bool consistent = true;    // According to those reports.
    bool needs_rerun = false;  // Becomes rerun_on_private_copy at the end of the pass.
  };

  static std::span<const HostRange> GetInputs(const DigestReport& report) {
    return std::span(report.ranges).first(report.input_range_count);
  }
  static std::span<const HostRange> GetOutputs(const DigestReport& report) {
    return std::span(report.ranges).subspan(report.input_range_count);
  }
  TileState& GetState(const Tile& tile) { return states_[&tile - batch_.data()]; }

  bool NeedsInputPass(const DigestReport& report) {
    const TileVerification& verification = GetState(*report.tile).verification;
    return !verification.rerun_on_private_copy &&
           (report.tile->stripes.count > 1 || !verification.caller_verifies_inputs);
  }
  bool HasExpectedCrcs(const DigestReport& report) {
    return report.tile->stripes.count == 1 && report.part.bytes == report.tile->bytes &&
           !GetState(*report.tile).verification.expected_crcs.empty();
  }
  bool NeedsOutputPass(const DigestReport& report) {
    const TileVerification& verification = GetState(*report.tile).verification;
    return !verification.rerun_on_private_copy &&
           (report.tile->stripes.count > 1 || !verification.caller_verifies_outputs ||
            report.download_may_be_lost);
  }

  absl::Status MakeWrongResultError(const char* reason) const {
    return absl::DataLossError(absl::StrCat(device_.info().name, " gave a wrong result: ", reason));
  }

  // Compares `host_crcs` with the device's CRCs of the ranges from `first_range`.
  absl::Status CompareCrcs(const DigestReport& report, size_t first_range,
                           std::span<const uint32_t> host_crcs) {
    TileState& state = GetState(*report.tile);
    for (size_t i = first_range; const uint32_t host_crc : host_crcs) {
      if (report.crcs[i] != host_crc && !report.ranges[i].is_external) {
        if (!state.verification.shared && !report.ranges[i].has_gaps) {
          return MakeWrongResultError(i < report.input_range_count
                                          ? "an input changed during its upload"
                                          : "an output changed during its download");
        }
        state.needs_rerun = true;
      }
      ++i;
    }
    return absl::OkStatus();
  }

  absl::Status VerifyInputs(std::span<const DigestReport> reports) {
    const std::vector<uint32_t> host_crcs = std::exchange(host_input_crcs_, {});
    size_t next = 0;
    for (const DigestReport& report : reports) {
      if (!NeedsInputPass(report)) continue;
      const size_t count = report.input_range_count;
      if (!HasExpectedCrcs(report) && next + count <= host_crcs.size()) {
        RETURN_IF_ERROR(CompareCrcs(report, 0, std::span(host_crcs).subspan(next, count)));
        next += count;
      } else if (!std::ranges::equal(std::span(report.crcs).first(count),
                                     GetState(*report.tile).verification.expected_crcs)) {
        RETURN_IF_ERROR(CompareCrcs(report, 0, ComputeCrcsInParallel(GetInputs(report))));
      }
    }
    return absl::OkStatus();
  }

  absl::Status VerifyOutputs(std::span<const DigestReport> reports) {
    std::vector<HostRange> ranges;
    for (const DigestReport& report : reports) {
      if (NeedsOutputPass(report)) ranges.append_range(GetOutputs(report));
    }
    const std::vector<uint32_t> host_crcs = ComputeCrcsInParallel(ranges);
    for (size_t next = 0; const DigestReport& report : reports) {
      if (!NeedsOutputPass(report)) continue;
      const size_t count = GetOutputs(report).size();
      RETURN_IF_ERROR(
          CompareCrcs(report, report.input_range_count, std::span(host_crcs).subspan(next, count)));
      next += count;
    }
    return absl::OkStatus();
  }

  void RecordCoverage(const DigestReport& report) {
    const Tile& tile = *report.tile;
    const TilePart& part = report.part;
    TileState& state = GetState(tile);
    state.verification.rerun_on_private_copy |= state.needs_rerun;
    if (part.first_stripe * tile.bytes + part.offset - tile.offset != state.covered_bytes) return;
    state.covered_bytes += part.bytes * part.stripe_count;
    state.consistent &= report.consistent;
    if (tile.stripes.count == 1) {
      AccumulateCrcs(report.crcs, tile.bytes - state.covered_bytes, state.verification.crcs);
    }
  }

  absl::Status VerifyInHostMemory(Tile& tile, TileState& state) const {
    HostCheck& check = state.host_check;
    if (!check.finished) RunHostCheck(tile, check);
    tile.cancelled = !check.finished;
    if (tile.cancelled || (check.results_satisfied && check.spares_satisfied == tile.consistent)) {
      return absl::OkStatus();
    }
    if (!state.verification.shared) {
      return MakeWrongResultError("its shards violate the code's equations");
    }
    state.verification.rerun_on_private_copy = true;
    return absl::OkStatus();
  }

  const Device& device_;
  const std::span<Tile> batch_;
  OutputWriteGuard& outer_guard_;
  std::vector<TileState> states_;
  std::vector<uint32_t> host_input_crcs_;  // Of the pass in flight.
  absl::Status status_;                    // The first error of FinishWrites.
};

absl::StatusOr<StageSeconds> RunAndVerify(Device& device, std::span<Tile> batch,
                                          std::span<TileVerification> verifications,
                                          OutputWriteGuard& guard);

// Copies a part at a time, to bound the memory. Each shard's stripes are contiguous in the copy.
absl::Status RunOnPrivateCopy(Device& device, Tile& tile, TileVerification& verification,
                              OutputWriteGuard& guard) {
  const size_t shard_count = tile.shard_count();
  const size_t input_count = tile.inputs.size();
  const size_t max_row_bytes =
      std::max<size_t>(8 * kMiB / shard_count / kBlockBytes, 1) * kBlockBytes;
  const size_t max_bytes = std::min(tile.bytes, max_row_bytes);
  const size_t max_stripe_count = std::min(tile.stripes.count, max_row_bytes / max_bytes);
  std::vector<uint8_t> memory(shard_count * max_stripe_count * max_bytes);
  std::vector<uint8_t*> copies(shard_count);
  for (size_t i = 0; i < shard_count; ++i) copies[i] = &memory[i * max_stripe_count * max_bytes];
  verification.crcs.clear();
  tile.consistent = true;

  for (size_t first = 0; first < tile.stripes.count; first += max_stripe_count) {
    for (size_t done = 0; done < tile.bytes; done += max_bytes) {
      Tile part{.plan = tile.plan,
                .inputs = std::span(copies).first(input_count),
                .outputs = std::span(copies).subspan(input_count),
                .bytes = std::min(max_bytes, tile.bytes - done),
                .stripes = {0, std::min(max_stripe_count, tile.stripes.count - first), max_bytes,
                            max_bytes},
                .is_cancelled = tile.is_cancelled};
      const auto copy_shards = [&](size_t begin, size_t end) {
        for (size_t i = begin; i < end; ++i) {
          for (size_t stripe = 0; stripe < part.stripes.count; ++stripe) {
            auto* original =
                const_cast<uint8_t*>(tile.shard(i, first + stripe)) + tile.offset + done;
            uint8_t* copy = copies[i] + stripe * max_bytes;
            i < input_count ? std::memcpy(copy, original, part.bytes)
                            : std::memcpy(original, copy, part.bytes);
          }
        }
      };
      copy_shards(0, input_count);
      TileVerification part_verification{verification.equations};
      RETURN_IF_ERROR(RunAndVerify(device, {&part, 1}, {&part_verification, 1}, guard).status());
      tile.cancelled = part.cancelled;
      if (tile.cancelled) return absl::OkStatus();
      RETURN_IF_ERROR(guard.AllowWrites({}));
      copy_shards(input_count, shard_count);
      guard.FinishWrites({});
      tile.consistent &= part.consistent;
      if (tile.stripes.count == 1) {
        AccumulateCrcs(part_verification.crcs, tile.bytes - done - part.bytes, verification.crcs);
      }
    }
  }
  return absl::OkStatus();
}

// A mismatch in external memory may be the client's doing. It is a device fault only if the same
// plan also fails on private random shards.
absl::Status FailExternalTile(Device& device, Tile& tile, const CheckEquations& equations,
                              OutputWriteGuard& guard) {
  tile.cancelled = true;
  tile.error = absl::InternalError(absl::StrCat(
      "the result in a device buffer failed its check: either a shard changed during the call, or ",
      device.info().name, " gave a wrong result"));

  std::vector<uint8_t> memory(tile.shard_count() * kBlockBytes);
  absl::InsecureBitGen random;
  for (uint8_t& byte : memory) byte = random();
  std::vector<uint8_t*> shards(tile.shard_count());
  for (size_t i = 0; i < shards.size(); ++i) shards[i] = &memory[i * kBlockBytes];
  Tile sample{.plan = tile.plan,
              .inputs = std::span(shards).first(tile.inputs.size()),
              .outputs = std::span(shards).last(tile.outputs.size()),
              .bytes = kBlockBytes};
  TileVerification verification{&equations};
  return RunVerifiedBatch(device, {&sample, 1}, {&verification, 1}, guard).status();
}

absl::StatusOr<StageSeconds> RunAndVerify(Device& device, std::span<Tile> batch,
                                          std::span<TileVerification> verifications,
                                          OutputWriteGuard& guard) {
  BatchVerifier verifier(device, batch, verifications, guard);
  StageSeconds seconds;
  if (!std::ranges::all_of(verifications, &TileVerification::rerun_on_private_copy)) {
    ASSIGN_OR_RETURN(seconds, device.RunBatch(batch, verifier));
  }
  for (size_t i = 0; i < batch.size(); ++i) {
    RETURN_IF_ERROR(verifier.FinishTile(batch[i]));
    if (verifications[i].rerun_on_private_copy && !batch[i].cancelled) {
      RETURN_IF_ERROR(batch[i].external_memory.empty()
                          ? RunOnPrivateCopy(device, batch[i], verifications[i], guard)
                          : FailExternalTile(device, batch[i], *verifications[i].equations, guard));
    }
  }
  return seconds;
}

}  // namespace

absl::StatusOr<StageSeconds> RunVerifiedBatch(Device& device, std::span<Tile> batch,
                                              std::span<TileVerification> verifications,
                                              OutputWriteGuard& guard) {
  ASSIGN_OR_RETURN(const StageSeconds seconds, RunAndVerify(device, batch, verifications, guard));
  // A strided tile's CRCs and fingerprints come from separate launches, so the CRCs do not prove
  // that contradictory inputs are the caller's. A second run must confirm that.
  for (size_t i = 0; Tile& tile : batch) {
    TileVerification& verification = verifications[i++];
    if (tile.stripes.count > 1 && !tile.consistent && !tile.cancelled && !tile.outputs.empty() &&
        tile.external_memory.empty()) {
      RETURN_IF_ERROR(RunOnPrivateCopy(device, tile, verification, guard));
    }
  }
  return seconds;
}

}  // namespace parityd
