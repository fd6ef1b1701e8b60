#include "engine/codes/products.h"
#include "engine/planning/solvers.h"

namespace parityd {

std::vector<ScaledPoint> ComputeShardMultipliers(const Matrix& generator, const Indexes& lost_data,
                                                 const Indexes& parity) {
  const Field& field = *generator.field;
  std::vector<ScaledPoint> shards;
  shards.reserve(generator.columns.size() + generator.rows.size());
  shards.append_range(generator.columns);
  for (const ScaledPoint row : generator.rows) {
    shards.push_back({row.point, field.Inverse(row.scale)});
  }
  if (lost_data.empty() && parity.empty()) return shards;
  const Matrix exchanged = generator.Select(parity, lost_data);
  const std::vector<uint16_t> ratios = ComputeProductRatios(
      field, GetPoints(exchanged.columns), GetPoints(exchanged.rows), GetPoints(shards));
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i].scale = field.Multiply(shards[i].scale, ratios[i]);
  }
  return shards;
}

Matrix MakeInterpolationMatrix(const Field& field, const std::vector<ScaledPoint>& multipliers,
                               const Indexes& sources, const Indexes& targets) {
  Matrix matrix{.field = &field};
  matrix.rows.reserve(targets.size());
  matrix.columns.reserve(sources.size());
  for (const uint32_t i : targets) {
    matrix.rows.push_back({multipliers[i].point, field.Inverse(multipliers[i].scale)});
  }
  for (const uint32_t i : sources) matrix.columns.push_back(multipliers[i]);
  return matrix;
}

// The lost data and the syndromes form an e+e stripe in which all data is lost.
Solution SolveCauchy(const Matrix& generator, const ErasurePattern& pattern) {
  const size_t lost_count = pattern.lost_data.size();
  Solution solution{.equations = pattern.input_parity, .unknowns = pattern.lost_data};
  solution.equations.resize(lost_count);
  const Indexes all = MakeIndexRange(0, lost_count);
  solution.last_step.matrix = MakeInterpolationMatrix(
      *generator.field,
      ComputeShardMultipliers(generator.Select(solution.equations, pattern.lost_data), all, all),
      MakeIndexRange(lost_count, lost_count), all);
  return solution;
}

}  // namespace parityd
