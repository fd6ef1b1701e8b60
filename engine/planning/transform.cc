// A Cauchy product is an inverse FFT followed by an FFT. The points of group g are a coset of the
// subspace on which s(z), the subspace polynomial, vanishes, and s is g on all of them. So the
// polynomial that is 1 at y in group g and 0 on the rest of g takes the value (g ^ h) / (x ^ y) at
// x in another group h. Dividing by g ^ h leaves the Cauchy entry, and if one side has a single
// group, that division is folded into the other side's scales.
#include "engine/planning/transform.h"

#include <algorithm>
#include <bit>
#include <span>

namespace parityd {
namespace {

struct Grouping {
  uint32_t levels = 0;
  double cost = 0;
};

// The minimum level count for which all `points` are in one group.
uint32_t CountLevels(std::span<const ScaledPoint> points) {
  uint32_t differing_bits = 1;
  for (const ScaledPoint entry : points) differing_bits |= entry.point ^ points[0].point;
  return std::bit_width(differing_bits);
}

// An upper bound on the number of groups from 0 to the last that contains any of `points`.
size_t CountGroups(std::span<const ScaledPoint> points, uint32_t levels) {
  uint32_t used_bits = 0;
  for (const ScaledPoint entry : points) used_bits |= entry.point;
  return (used_bits >> levels) + 1;
}

// The grouping in which `single` is one group, unless `other` has a point in it.
std::optional<Grouping> FindGrouping(std::span<const ScaledPoint> single,
                                     std::span<const ScaledPoint> other, const CostModel& costs) {
  const uint32_t levels = CountLevels(single);
  std::vector<uint8_t> used(CountGroups(other, levels));
  for (const ScaledPoint entry : other) used[entry.point >> levels] = 1;
  const size_t single_group = single[0].point >> levels;
  if (single_group < used.size() && used[single_group] != 0) return std::nullopt;
  const auto slots = static_cast<double>((std::ranges::count(used, 1) + 1) << levels);
  return Grouping{levels, slots * (levels * costs.butterfly / 2 + costs.transform_slot)};
}

std::optional<Grouping> FindCheapestGrouping(const Matrix& matrix, const CostModel& costs) {
  if (matrix.form != Matrix::Form::kCauchy || !matrix.field->has_cantor_basis())
    return std::nullopt;
  const auto gather = FindGrouping(matrix.rows, matrix.columns, costs);
  const auto scatter = FindGrouping(matrix.columns, matrix.rows, costs);
  return !gather || (scatter && scatter->cost < gather->cost) ? scatter : gather;
}

Transform::Side AssignSlots(std::span<const ScaledPoint> points, uint32_t levels) {
  constexpr uint32_t kUnassigned = ~uint32_t{0};
  const uint32_t size = 1U << levels;
  std::vector<uint32_t> group_start(CountGroups(points, levels), kUnassigned);
  Transform::Side side;
  for (size_t row = 0; row < points.size(); ++row) {
    const ScaledPoint entry = points[row];
    uint32_t& start = group_start[entry.point >> levels];
    if (start == kUnassigned) {
      start = side.slots.size();
      side.first_points.push_back(entry.point & ~(size - 1));
      side.slots.resize(start + size);
    }
    side.slots[start + (entry.point & (size - 1))] = {static_cast<uint16_t>(row), entry.scale};
  }
  return side;
}

}  // namespace

std::optional<Transform> MakeTransform(const Matrix& matrix, const CostModel& costs) {
  const auto grouping = FindCheapestGrouping(matrix, costs);
  if (!grouping) return std::nullopt;
  const uint32_t levels = grouping->levels;
  Transform transform{levels, AssignSlots(matrix.columns, levels),
                      AssignSlots(matrix.rows, levels)};

  const bool gathers = transform.outputs.first_points.size() == 1;
  Transform::Side& multiple = gathers ? transform.inputs : transform.outputs;
  const uint32_t single_point = (gathers ? transform.outputs : transform.inputs).first_points[0];
  for (size_t group = 0; group < multiple.first_points.size(); ++group) {
    const uint16_t distance = (multiple.first_points[group] ^ single_point) >> levels;
    if (distance == 1) continue;
    for (Transform::Slot& slot : std::span(multiple.slots).subspan(group << levels, 1U << levels)) {
      slot.scale = matrix.field->Divide(slot.scale, distance);
    }
  }
  return transform;
}

CostEstimate EstimateProductCost(const Matrix& matrix, const CostModel& costs) {
  const auto direct = static_cast<double>(matrix.rows.size() * matrix.columns.size());
  const auto grouping = FindCheapestGrouping(matrix, costs);
  return grouping && grouping->cost < direct ? CostEstimate{grouping->cost, true}
                                             : CostEstimate{direct, false};
}

}  // namespace parityd
