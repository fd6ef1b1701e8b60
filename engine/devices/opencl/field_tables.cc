#include "engine/devices/opencl/field_tables.h"

#include "common/crc32c.h"
#include "engine/devices/opencl/fingerprint_keys.h"
#include "engine/field/field.h"

namespace parityd {
namespace {

void FillFieldTables(const Field& field, kernel::FieldTables& tables) {
  for (uint32_t factor = 1; factor <= field.order(); ++factor) {
    tables.log[factor] = field.Log(factor);
    tables.exp[factor - 1] = field.Exp(factor - 1);
    // A bit matrix is linear in its factor, so only single bits need the field.
    const uint32_t rest = factor & (factor - 1);
    if (rest != 0) {
      for (int i = 0; i < 16; ++i) {
        tables.bit_rows[factor][i] = tables.bit_rows[rest][i] ^ tables.bit_rows[factor ^ rest][i];
        tables.bit_columns[factor][i] =
            tables.bit_columns[rest][i] ^ tables.bit_columns[factor ^ rest][i];
      }
      continue;
    }
    const auto columns = field.GetBitColumns(factor);
    for (int column = 0; column < 16; ++column) {
      tables.bit_columns[factor][column] = columns[column];
      for (int row = 0; row < 16; ++row) {
        tables.bit_rows[factor][row] |= (columns[column] >> row & 1) << column;
      }
    }
  }
}

void FillCrcTables(kernel::FieldTables& tables) {
  const CrcShift shifts[] = {CrcShift(4), CrcShift((kernel::kClusterSize - 1) * kBlockBytes)};
  for (uint32_t i = 0; i < 2 * 128; ++i) {
    tables.crc_shifts[i / 128][i % 128] = shifts[i / 128](i % 16 << i % 128 / 16 * 4);
  }
  const CrcShift shift_past_block(kBlockBytes);
  uint32_t factor = 1U << 31;
  for (size_t block = std::size(tables.crc_to_end); block-- > 0;
       factor = shift_past_block(factor)) {
    tables.crc_to_end[block] = factor;
  }
}

}  // namespace

std::vector<kernel::FieldTables> MakeFieldTables() {
  std::vector<kernel::FieldTables> tables(Field::kCount);
  for (const Field* field : Field::All()) {
    FillFieldTables(*field, tables[field->id()]);
    DrawFingerprintKeys(*field, tables[field->id()]);
    FillCrcTables(tables[field->id()]);
  }
  return tables;
}

}  // namespace parityd
