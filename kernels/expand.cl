// Expands a matrix formula to bits. Multiplication by a constant is a 16 x 16 bit matrix in every
// field, so the multiply kernels are field-independent. A work-item expands two adjacent entries.

uint compute_entry(const struct ExpandTask task, __global const uchar* input_buffer,
                   __global const struct FieldTables* field, uint row, uint column) {
  if (row >= task.rows || column >= task.columns) return 0;
  const uint2 r =
      convert_uint2(INPUT_ARRAY(ushort2, task.rows_offset)[row]);  // The point, then the scale.
  const uint2 c = convert_uint2(INPUT_ARRAY(ushort2, task.columns_offset)[column]);
  uint exponent = field->log[r.y] + field->log[c.y];
  if (task.form == kCauchyForm) {
    exponent += task.order - field->log[r.x ^ c.x];
  } else if (task.form == kPowerForm) {
    exponent += r.x * c.x % task.order;
  } else {
    const uint value = INPUT_ARRAY(ushort, task.table_offset)[r.x * task.table_stride + c.x];
    if (value == 0) return 0;
    exponent += field->log[value];
  }
  return field->exp[exponent % task.order];
}

KERNEL(expand) {
  FIND_TASK(struct ExpandTask);
  const uint item = group * kGroupSize + get_local_id(0);
  const uint blocks_per_row = divide_up(task.columns, kBlockColumns);
  const uint first_row = item / 32 / blocks_per_row * kBlockRows;
  if (first_row >= task.rows) return;
  const uint row = first_row + item / 8 % 4;
  const uint pair = item / 32 % blocks_per_row * 8 + item % 8;

  __global const struct FieldTables* field = tables + task.field;
  const uint8 even = *(__global const uint8*)
                          field->bit_rows[compute_entry(task, input_buffer, field, row, 2 * pair)];
  const uint8 odd =
      *(__global const uint8*)
           field->bit_rows[compute_entry(task, input_buffer, field, row, 2 * pair + 1)];
  uint masks[16];
  vstore8(LOW_HALVES(even, odd), 0, masks);
  vstore8(HIGH_HALVES(even, odd), 1, masks);
  UNROLL
  for (uint bit = 0; bit < 16; ++bit) {
    __global uint4* target = work + task.matrix + get_mask_index(task.columns, row, pair / 4, bit);
    ((__global uint*)target)[pair % 4] = masks[bit % 2 * 8 + bit / 2];
  }
}
