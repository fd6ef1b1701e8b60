// Reconstructs the absent blocks of a window through the daemon, and corrects inconsistent ones.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "client/cli/formats/shard_set/file_code.h"
#include "client/cli/io/coder.h"
#include "client/cli/io/window.h"

namespace parityd::cli {

// Thread-safe. In every method, `present` is the sorted indexes of at least k shards that are
// filled throughout the window. FAILED_PRECONDITION means that they do not determine the other
// shards, and DATA_LOSS that they are inconsistent. Neither is ever a transport error.
class WindowSolver {
 public:
  using Indexes = std::span<const uint32_t>;

  enum class CorrectionMode {
    kNone,
    kLocate,
    // If Locate fails, assumes that the data shards are correct. Requires a content hash.
    kLocateOrTrustData,
  };

  WindowSolver(const Coder& coder, FileCode code, CorrectionMode mode)
      : coder_(coder), code_(std::move(code)), mode_(mode) {}

  // Fills the data shards, without any check.
  absl::Status ReconstructData(const Window& window, Indexes present);

  // Fills all shards, and corrects inconsistent ones as far as the mode allows.
  absl::Status ReconstructAll(const Window& window, Indexes present);

  // These two require that no other call is running.
  // Maps each corrected shard to the number of corrupt shards per column up to which its
  // identification is certain.
  const std::map<uint32_t, uint32_t>& corrected_shards() const { return corrected_shards_; }
  // A column that needed correction.
  std::optional<uint64_t> inconsistent_column() const { return inconsistent_column_; }

 private:
  absl::StatusOr<std::vector<uint32_t>> ChooseInputs(Indexes present, Indexes outputs);
  absl::StatusOr<bool> VerifyConsistency(const Window& window, Indexes inputs);
  absl::Status ReconstructShards(const Window& window, Indexes inputs, Indexes outputs);
  absl::Status ReconstructIfConsistent(const Window& window, Indexes present);
  absl::Status CorrectByLocating(const Window& column, Indexes present);
  absl::Status RecomputeParity(const Window& column, Indexes present);
  void MarkCorrupt(uint32_t index, uint32_t certain_up_to);

  const Coder coder_;
  const FileCode code_;
  const CorrectionMode mode_;
  std::mutex mutex_;
  std::map<uint32_t, uint32_t> corrected_shards_;
  std::optional<uint64_t> inconsistent_column_;
};

}  // namespace parityd::cli
