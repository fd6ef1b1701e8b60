// Up to kTransformMaxLevels levels of an additive FFT (see Transform in engine/planning/plan.h).
//
// Those levels mix only slots that differ in those bits. A "line" is one such set of slots at one
// unit of 16 symbols; a work-group holds as many lines as fit in local memory.

struct Unit {
  uint4 low;
  uint4 high;
};

// Each bit of the symbols selects a column of the factor's bit matrix. A word holds four symbols'
// bits a byte apart, so one integer multiplication selects a column's byte for all four.
struct Unit multiply_add(struct Unit sum, __global const ushort* columns, const struct Unit x) {
  UNROLL
  for (uint byte_index = 0; byte_index < 2; ++byte_index) {
    const uint4 packed = ((__global const uint4*)columns)[byte_index];
    const uint words[4] = {packed.x, packed.y, packed.z, packed.w};
    UNROLL
    for (uint bit = 0; bit < 8; ++bit) {
      const uint4 selected = (byte_index ? x.high : x.low) >> bit & 0x01010101;
      sum.low ^= selected * (words[bit / 2] >> bit % 2 * 16 & 0xFF);
      sum.high ^= selected * (words[bit / 2] >> (bit % 2 * 16 + 8) & 0xFF);
    }
  }
  return sum;
}

struct Unit scale_unit(__global const struct FieldTables* field, uint scale, const struct Unit x) {
  const struct Unit zero = {(uint4)0, (uint4)0};
  return scale == 1 ? x : multiply_add(zero, field->bit_columns[scale], x);
}

struct Unit add_units(const struct Unit a, const struct Unit b) {
  const struct Unit sum = {a.low ^ b.low, a.high ^ b.high};
  return sum;
}

// Converts two vectors of a row to a Unit. It is its own inverse.
struct Unit regroup_bytes(uint4 a, uint4 b) {
  const struct Unit unit = {LOW_BYTES(a, b), HIGH_BYTES(a, b)};
  return unit;
}

struct Unit load_slot(const struct TransformTask task, __global const uchar* input_buffer,
                      __global const uint4* work, __global const struct FieldTables* field,
                      uint slot, uint vector_index) {
  struct Unit sum = {(uint4)0, (uint4)0};
  if (!task.to_values && task.slots_offset != kInvalidOffset) {
    const ushort2 source =
        INPUT_ARRAY(ushort2, task.slots_offset)[slot];  // The row, then the scale.
    if (source.y == 0) return sum;
    __global const uint4* from = work + task.from + source.x * task.pitch + vector_index;
    return scale_unit(field, source.y, regroup_bytes(from[0], from[1]));
  }
  if (task.from_groups != 0) slot %= 1 << task.levels;
  for (uint i = 0; i < max(task.from_groups, 1u); ++i) {
    __global const uint4* from =
        work + task.from + (slot + (i << task.levels)) * task.pitch + vector_index;
    sum.low ^= from[0];
    sum.high ^= from[1];
  }
  return sum;
}

void store_slot(const struct TransformTask task, __global const uchar* input_buffer,
                __global uint4* work, __global const struct FieldTables* field, uint slot,
                uint vector_index, struct Unit unit) {
  uint offset = slot * task.pitch + vector_index;
  if (task.to_values && task.slots_offset != kInvalidOffset) {
    const ushort2 target = INPUT_ARRAY(ushort2, task.slots_offset)[slot];
    if (target.y == 0) return;
    offset = target.x * task.pitch + vector_index;
    unit = scale_unit(field, target.y, unit);
    unit = regroup_bytes(unit.low, unit.high);
    if (task.addend != kInvalidOffset) {
      unit.low ^= work[task.addend + offset];
      unit.high ^= work[task.addend + offset + 1];
    }
  }
  work[task.to + offset] = unit.low;
  work[task.to + offset + 1] = unit.high;
}

// `value` with `count` zero bits inserted at `position`.
uint insert_zero_bits(uint value, uint position, uint count) {
  return value >> position << (position + count) | (value & ((1 << position) - 1));
}

KERNEL(transform) {
  __local uint4 lows[kTransformGroupUnits];
  __local uint4 highs[kTransformGroupUnits];
  FIND_TASK(struct TransformTask);
  __global const struct FieldTables* field = tables + task.field;
  const uint length = 1 << task.level_count;
  const uint lines = min(kTransformGroupUnits / length, (uint)kGroupSize);
  const uint x = get_local_id(0) % lines;
  const uint first_y = get_local_id(0) / lines;
  const uint y_step = kGroupSize / lines;

  const uint line = group * lines + x;
  const uint vector_index = line % (task.pitch / 2) * 2;
  const uint first_slot =
      insert_zero_bits(line / (task.pitch / 2), task.first_level, task.level_count);
  const bool exists = first_slot >> task.levels < task.groups;
  const uint first_point = exists
                               ? INPUT_ARRAY(uint, task.points_offset)[first_slot >> task.levels] +
                                     first_slot % (1 << task.levels)
                               : 0;

  for (uint y = first_y; exists && y < length; y += y_step) {
    const struct Unit unit = load_slot(task, input_buffer, work, field,
                                       first_slot + (y << task.first_level), vector_index);
    lows[y * lines + x] = unit.low;
    highs[y * lines + x] = unit.high;
  }
  for (uint round_index = 0; round_index < task.level_count; ++round_index) {
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint level = task.to_values ? task.level_count - 1 - round_index : round_index;
    for (uint pair = first_y; exists && pair < length / 2; pair += y_step) {
      const uint y = insert_zero_bits(pair, level, 1);
      const uint factor = ((first_point >> task.first_level) + y) >> level;
      const uint i = y * lines + x;
      const uint j = i + (lines << level);
      struct Unit a = {lows[i], highs[i]};
      struct Unit b = {lows[j], highs[j]};
      if (!task.to_values) b = add_units(a, b);
      a = multiply_add(a, field->bit_columns[factor], b);
      if (task.to_values) b = add_units(a, b);
      lows[i] = a.low;
      highs[i] = a.high;
      lows[j] = b.low;
      highs[j] = b.high;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint y = first_y; exists && y < length; y += y_step) {
    const struct Unit unit = {lows[y * lines + x], highs[y * lines + x]};
    store_slot(task, input_buffer, work, field, first_slot + (y << task.first_level), vector_index,
               unit);
  }
}
