// A plan's steps as kernel tasks. Pure: it calls no OpenCL.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/devices/opencl/launches.h"
#include "engine/planning/plan.h"

namespace parityd {

// The arrays that a step's kernels read from the input buffer.
std::vector<std::span<const uint8_t>> GetStepArrays(const Step& step);

// The device resources that a step needs.
struct StepResources {
  size_t matrix_vectors = 0;  // Shared by all tiles of its plan.
  size_t slot_rows = 0;       // For each tile.
  size_t phases = 0;
};
// A bit matrix larger than `max_matrix_vectors` is expanded and used in several phases.
StepResources GetStepResources(const Step& step, size_t max_matrix_vectors);

// The device offsets of one step of one tile.
struct StepLayout {
  std::span<const uint32_t> arrays;  // The offset of each of GetStepArrays(step).
  uint32_t pitch = 0;
  uint32_t first_row = 0;
  uint32_t slots = 0;
  uint32_t matrix = 0;
  size_t max_matrix_vectors = 0;
  bool expands = true;  // False if another tile of the same plan expands the matrix.
  KernelKind multiply = KernelKind::kPortableMultiply;
};

// Adds the step's tasks to the phases from `phase` on, and advances `phase` past them.
void AddStepTasks(const Step& step, const StepLayout& layout, size_t& phase, LaunchList& launches);

}  // namespace parityd
