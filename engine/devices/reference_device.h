#pragma once

#include "engine/devices/device.h"

namespace parityd {

// Runs plans by their definition, one symbol at a time and without transforms. It is the
// specification against which the other devices are tested.
class ReferenceDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  BatchingHints batching_hints() const override { return {}; }
  CostModel costs() const override { return {}; }
  absl::StatusOr<StageSeconds> RunBatch(std::span<Tile> batch, OutputWriteGuard& guard) override;

 private:
  DeviceInfo info_{.id = "reference", .name = "reference"};
};

}  // namespace parityd
