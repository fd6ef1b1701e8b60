// The interface between the planner and the devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/field/field.h"
#include "engine/field/matrix.h"

namespace parityd {

// The product with a Cauchy matrix in a Cantor basis, expressed as additive FFTs.
//
// A group is 2^levels slots for consecutive points. Fill each input group with its
// source rows times their scales, and zeros elsewhere, and transform values to coefficients. Add
// the groups. Transform that sum to values for each output group; its slots times their
// scales are the target rows. One of the two sides has a single group.
//
// At level l, slot s with bit l clear is `low` and slot s + 2^l is `high`, and their factor is
// (first_point + s) >> l with the lowest bit cleared:
//   values to coefficients, l ascending:  high ^= low, then low ^= factor * high
//   coefficients to values, l descending: low ^= factor * high, then high ^= low
struct Transform {
  // Kernels read this layout.
  struct Slot {
    uint16_t row = 0;    // Relative to the step's first source row or first target row.
    uint16_t scale = 0;  // Zero for a slot without a row.
  };
  struct Side {
    std::vector<uint32_t> first_points;  // One for each group; multiples of 2^levels.
    std::vector<Slot> slots;             // Concatenated by group.
  };

  uint32_t levels = 0;  // At least 1.
  Side inputs;
  Side outputs;
};

// target rows = matrix * source rows + addend rows. Each is a range of rows, identified by its
// first row. The target overlaps neither the source nor, unless they are the same rows, the addend.
struct Step {
  uint32_t source = 0;
  uint32_t target = 0;
  std::optional<uint32_t> addend;
  Matrix matrix;                       // At least one row and one column.
  std::optional<Transform> transform;  // If set, computes the same product at lower cost.
};

// A linear map from input shards to output shards, as steps over numbered rows: the inputs, which
// no step writes, then scratch rows, then the outputs, then the checks. The check rows are all
// zero exactly when the inputs are consistent. Every row is written before it is read.
struct Plan {
  uint32_t first_output() const { return input_count + scratch_count; }
  uint32_t first_check() const { return first_output() + output_count; }
  uint32_t row_count() const { return first_check() + check_count; }

  const Field* field = nullptr;
  uint32_t input_count = 0;
  uint32_t scratch_count = 0;
  uint32_t output_count = 0;
  uint32_t check_count = 0;
  std::vector<Step> steps;
};

// A device's cost model. The unit is one multiply-add in a matrix product.
struct CostModel {
  double butterfly = 1;       // One pair of slots at one level of a transform.
  double transform_slot = 1;  // Loading or storing one slot of a transform.
};

}  // namespace parityd
