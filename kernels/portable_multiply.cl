// Matrix multiply for any device: bit slicing, and the method of the four Russians.
//
// A strip of a source row is sliced into 16 planes, one for each bit of its 1024 symbols. A plane
// of the product is the XOR of some of them. The group tabulates, for every four planes, all 16
// XORs in local memory, so a plane of the product costs four look-ups. Eight work-items serve each
// target row, and together read 128 consecutive bytes, which is free of bank conflicts.

enum {
  kSourcesPerStep = 4,  // Source rows that are tabulated together.
  kTableVectors = 16 * 8,
};

// Transposes, in each of the four bytes, the 8 x 8 bits that eight words hold there.
void transpose_bits(uint* words) {
  UNROLL
  for (uint shift = 1; shift < 8; shift *= 2) {
    const uint mask = shift == 1 ? 0x55555555 : shift == 2 ? 0x33333333 : 0x0F0F0F0F;
    UNROLL
    for (uint i = 0; i < 8; ++i) {
      if (i & shift) continue;
      const uint a = words[i];
      const uint b = words[i + shift];
      words[i] = bitselect(b << shift, a, mask);
      words[i + shift] = bitselect(b, a >> shift, mask);
    }
  }
}

// Each work-item slices the low or high bytes of 32 symbols, and fills its word of two tables.
void build_tables(__global const uint4* row, uint vector_count, __local uint* table) {
  const uint lane = get_local_id(0) % 32;
  const uint shift = get_local_id(0) / 32 % 2 * 8;
  uint planes[8];
  UNROLL
  for (uint i = 0; i < 4; ++i) {
    const uint4 value = row[min(32 * i + lane, vector_count - 1)] >> shift;
    planes[2 * i] = LOW_BYTES(value.x, value.y);
    planes[2 * i + 1] = LOW_BYTES(value.z, value.w);
  }
  transpose_bits(planes);
  UNROLL
  for (uint i = 0; i < 32; ++i) {
    uint sum = 0;
    UNROLL
    for (uint bit = 0; bit < 4; ++bit) sum ^= i >> bit & 1 ? planes[i / 16 * 4 + bit] : 0;
    table[32 * i + lane] = sum;
  }
}

uint4 sum_table_entries(__local const uint4* table, uint masks) {
  uint4 sum = 0;
  UNROLL
  for (uint i = 0; i < 8; ++i) sum ^= table[i * kTableVectors + (masks >> 4 * i & 15) * 8];
  return sum;
}

KERNEL(portable_multiply) {
  __local uint4 table[kSourcesPerStep * 4 * kTableVectors];
  FIND_TASK(struct MultiplyTask);
  const uint item = get_local_id(0);
  const uint row_groups = divide_up(task.rows, kPortableRows);
  // Four rows take a warp as long as one, so each work-group gets whole blocks of rows.
  const uint blocks = divide_up(task.rows, kBlockRows);
  const uint row = blocks * (group % row_groups) / row_groups * kBlockRows + item / 8;
  const bool has_row =
      row < min(blocks * (group % row_groups + 1) / row_groups * kBlockRows, task.rows);
  const uint strip = group / row_groups * kPortableVectors;
  const uint vector_count = task.pitch - strip;

  uint4 sums[16];
  UNROLL
  for (uint bit = 0; bit < 16; ++bit) sums[bit] = 0;
  for (uint column = 0; column < task.columns; column += kSourcesPerStep) {
    barrier(CLK_LOCAL_MEM_FENCE);
    // Past the last column the masks are zero, so any valid row works.
    build_tables(
        work + task.source + min(column + item / 64, task.columns - 1) * task.pitch + strip,
        vector_count, (__local uint*)(table + item / 32 * 2 * kTableVectors));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (has_row) {
      __local const uint4* first_table = table + item % 8;
      __local const uint4* second_table = first_table + 8 * kTableVectors;
      __global const uint2* first =
          (__global const uint2*)(work + task.matrix +
                                  get_mask_index(task.columns, row, column / 8, 0)) +
          column / 4 % 2;
      UNROLL
      for (uint bit = 0; bit < 16; ++bit) {
        const uint2 masks = first[2 * get_mask_index(0, 0, 0, bit)];
        sums[bit] ^=
            sum_table_entries(first_table, masks.x) ^ sum_table_entries(second_table, masks.y);
      }
    }
  }

  for (uint word = 0; has_row && word < 4; ++word) {
    uint bytes[16];
    UNROLL
    for (uint bit = 0; bit < 16; ++bit) {
      bytes[bit] = sums[bit].x;
      sums[bit] = sums[bit].yzwx;
    }
    transpose_bits(bytes);
    transpose_bits(bytes + 8);
    UNROLL
    for (uint i = 0; i < 4; ++i) {
      const uint vector_index = 32 * i + item % 8 * 4 + word;
      if (vector_index >= vector_count) continue;
      const uint2 low = (uint2)(bytes[2 * i], bytes[2 * i + 1]);
      const uint2 high = (uint2)(bytes[8 + 2 * i], bytes[9 + 2 * i]);
      uint4 value = ((uint4)(LOW_BYTES(low, high), HIGH_BYTES(low, high))).xzyw;
      const uint offset = row * task.pitch + strip + vector_index;
      if (task.addend != kInvalidOffset) value ^= work[task.addend + offset];
      work[task.target + offset] = value;
    }
  }
}
