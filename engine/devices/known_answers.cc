#include "engine/devices/known_answers.h"

#include <array>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "engine/devices/reference_device.h"
#include "engine/planning/transform.h"

namespace parityd {
namespace {

using Shards = std::vector<std::vector<uint8_t>>;

struct TestCase {
  std::string name;
  Plan plan;
  size_t bytes = 0;
};

Matrix MakeRandomMatrix(const Field& field, Matrix::Form form, size_t row_count,
                        size_t column_count, uint32_t first_row_point, uint32_t first_column_point,
                        std::mt19937& random) {
  std::vector<uint16_t> entries(form == Matrix::Form::kTable ? row_count * column_count : 0);
  for (uint16_t& entry : entries) entry = random() & field.order();
  Matrix matrix = Matrix::FromEntries(field, row_count, column_count, std::move(entries));
  matrix.form = form;
  if (form != Matrix::Form::kTable) {
    matrix.rows = MakeConsecutivePoints(first_row_point, row_count);
    matrix.columns = MakeConsecutivePoints(first_column_point, column_count);
  }
  for (ScaledPoint& point : matrix.rows) point.scale = field.Exp(random() % field.order());
  for (ScaledPoint& point : matrix.columns) point.scale = field.Exp(random() % field.order());
  return matrix;
}

// outputs = matrix * the first inputs + the last inputs. The checks are the product, which a second
// addition of the product turns to zero if `consistent` is true.
TestCase MakeProductCase(std::string name, const Matrix& matrix, size_t bytes, bool uses_transform,
                         bool consistent) {
  const auto row_count = static_cast<uint32_t>(matrix.rows.size());
  const auto column_count = static_cast<uint32_t>(matrix.columns.size());
  Plan plan{.field = matrix.field,
            .input_count = column_count + row_count,
            .output_count = row_count,
            .check_count = row_count};
  Step step{.matrix = matrix};
  if (uses_transform) step.transform = MakeTransform(matrix, {});
  const auto add_step = [&](uint32_t target, std::optional<uint32_t> addend) {
    step.target = target;
    step.addend = addend;
    plan.steps.push_back(step);
  };
  add_step(plan.first_output(), column_count);
  add_step(plan.first_check(), std::nullopt);
  if (consistent) add_step(plan.first_check(), plan.first_check());
  return {std::move(name), std::move(plan), bytes};
}

std::vector<TestCase> MakeCases(std::mt19937& random) {
  using enum Matrix::Form;
  std::vector<TestCase> cases;
  for (const Field* field : Field::All()) {
    for (int repetition = 0; repetition < 2; ++repetition) {
      const size_t n = cases.size();
      const Matrix::Form form = std::array{kCauchy, kPower, kTable}[n % 3];
      cases.push_back(
          MakeProductCase(absl::StrFormat("product %d", n),
                          MakeRandomMatrix(*field, form, 1 + 3 * n, 90 - 8 * n, 3, 99, random),
                          (n % 4 == 1 ? 1100 : 67 + n) * field->symbol_bytes(), false, n % 2 == 0));
    }
  }
  for (const Field* field : Field::All()) {
    if (!field->has_cantor_basis()) continue;
    cases.push_back(MakeProductCase(absl::StrFormat("gathering transform in field %d", field->id()),
                                    MakeRandomMatrix(*field, kCauchy, 13, 50, 0, 16, random), 326,
                                    true, true));
  }
  const Field& cantor = Field::Cantor();
  cases.push_back(MakeProductCase("scattering transform",
                                  MakeRandomMatrix(cantor, kCauchy, 30, 7, 40003, 512, random), 128,
                                  true, false));
  Matrix sparse = MakeRandomMatrix(cantor, kCauchy, 9, 20, 0, 0, random);
  for (size_t i = 0; i < sparse.rows.size(); ++i) sparse.rows[i].point = 1024 + 113 * i;
  for (size_t j = 0; j < sparse.columns.size(); ++j) sparse.columns[j].point = 2048 + 97 * j;
  cases.push_back(MakeProductCase("deep transform", sparse, 64, true, true));
  return cases;
}

struct CaseResults {
  std::vector<Shards> outputs;
  std::vector<bool> consistent;
};

absl::StatusOr<CaseResults> RunCases(Device& device, const std::vector<TestCase>& cases,
                                     const std::vector<Shards>& inputs) {
  CaseResults results{std::vector<Shards>(cases.size())};
  std::vector<std::vector<const uint8_t*>> input_pointers(cases.size());
  std::vector<std::vector<uint8_t*>> output_pointers(cases.size());
  std::vector<Tile> batch;
  for (size_t i = 0; i < cases.size(); ++i) {
    results.outputs[i].assign(cases[i].plan.output_count, std::vector<uint8_t>(cases[i].bytes));
    for (const auto& shard : inputs[i]) input_pointers[i].push_back(shard.data());
    for (auto& shard : results.outputs[i]) output_pointers[i].push_back(shard.data());
    batch.push_back({&cases[i].plan, input_pointers[i], output_pointers[i], 0, cases[i].bytes});
  }
  RETURN_IF_ERROR(device.Run(batch).status());
  for (const Tile& tile : batch) results.consistent.push_back(tile.consistent);
  return results;
}

}  // namespace

absl::Status CheckKnownAnswers(Device& device) {
  std::mt19937 random(1);
  const std::vector<TestCase> cases = MakeCases(random);
  std::vector<Shards> inputs;
  for (const TestCase& test_case : cases) {
    for (auto& shard :
         inputs.emplace_back(test_case.plan.input_count, std::vector<uint8_t>(test_case.bytes))) {
      for (uint8_t& byte : shard) byte = random();
    }
  }
  ReferenceDevice reference;
  ASSIGN_OR_RETURN(const CaseResults expected, RunCases(reference, cases, inputs));
  ASSIGN_OR_RETURN(const CaseResults actual, RunCases(device, cases, inputs));
  for (size_t i = 0; i < cases.size(); ++i) {
    if (actual.outputs[i] != expected.outputs[i] ||
        actual.consistent[i] != expected.consistent[i]) {
      return absl::InternalError(
          absl::StrFormat("%s failed the self-test case '%s'", device.info().name, cases[i].name));
    }
  }
  return absl::OkStatus();
}

}  // namespace parityd
