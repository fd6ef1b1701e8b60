// Copies shards to rows and back. A shard may have any byte offset, size and layout. A row is
// aligned, padded with zeros, and holds little-endian symbols: one shard of each stripe in turn.

// A byte of a row, located in its shard's buffer.
struct Cursor {
  ShardOffset shard_start;  // In the current stripe.
  ShardOffset stripe_stride;
  uint position;    // In the shard, counted as if its symbols were little-endian.
  uint bytes_left;  // Until the row's padding.
};

struct Cursor make_cursor(__global const uchar* input_buffer, const struct ShardTable table,
                          uint shard, uint vector_index) {
  const uint start = 16 * vector_index;
  const uint stripe = table.stripe_count == 1 ? 0 : start / table.shard_bytes;
  const ShardOffset stride = get_stripe_stride(input_buffer, table, shard);
  const struct Cursor cursor = {get_shard_start(input_buffer, table, shard) + stripe * stride,
                                stride, start - stripe * table.shard_bytes,
                                sub_sat(table.stripe_count * table.shard_bytes, start)};
  return cursor;
}

// Returns the cursor's byte offset in the buffer, and advances it by one byte.
ShardOffset advance_cursor(const struct ShardTable table, struct Cursor* cursor) {
  const uint position = cursor->position;
  const uint block_start = position & ~63;
  const uint half_block = min(64u, table.shard_bytes - block_start) / 2;
  const ShardOffset offset =
      cursor->shard_start +
      (table.is_split ? block_start + position % 64 / 2 + position % 2 * half_block : position);
  if (++cursor->position == table.shard_bytes) {
    cursor->position = 0;
    cursor->shard_start += cursor->stripe_stride;
  }
  return offset;
}

// Whether the cursor is at an aligned vector of a whole block.
bool is_vectorizable(const struct ShardTable table, const struct Cursor cursor) {
  return (cursor.shard_start | cursor.position) % 16 == 0 && cursor.bytes_left > 0 &&
         (cursor.position | 63) < table.shard_bytes;
}

// In the split layout: the offset of a vector's 8 low bytes. Its high bytes are 32 further.
ShardOffset get_low_bytes_offset(const struct Cursor cursor) {
  return cursor.shard_start + (cursor.position & ~63) + cursor.position % 64 / 2;
}

uint4 read_vector(__global const uchar* input_buffer, const struct ShardTable table,
                  struct Cursor cursor) {
  if (!is_vectorizable(table, cursor)) {
    uint words[4] = {0, 0, 0, 0};
    UNROLL
    for (uint i = 0; i < 16; ++i) {
      const ShardOffset offset = advance_cursor(table, &cursor);
      if (i < cursor.bytes_left) words[i / 4] |= (uint)input_buffer[offset] << i % 4 * 8;
    }
    return (uint4)(words[0], words[1], words[2], words[3]);
  }
  if (!table.is_split) return *INPUT_ARRAY(uint4, cursor.shard_start + cursor.position);
  __global const uint2* low = INPUT_ARRAY(uint2, get_low_bytes_offset(cursor));
  return as_uint4(upsample(as_uchar8(low[4]), as_uchar8(low[0])));
}

void write_vector(__global uchar* output_buffer, const struct ShardTable table,
                  struct Cursor cursor, uint4 value) {
  if (!is_vectorizable(table, cursor)) {
    const uint words[4] = {value.x, value.y, value.z, value.w};
    UNROLL
    for (uint i = 0; i < 16; ++i) {
      const ShardOffset offset = advance_cursor(table, &cursor);
      if (i < cursor.bytes_left) output_buffer[offset] = words[i / 4] >> i % 4 * 8;
    }
  } else if (table.is_split) {
    __global uint2* low = (__global uint2*)(output_buffer + get_low_bytes_offset(cursor));
    low[0] = as_uint2(as_uchar16(value).even);
    low[4] = as_uint2(as_uchar16(value).odd);
  } else {
    *(__global uint4*)(output_buffer + cursor.shard_start + cursor.position) = value;
  }
}

KERNEL(gather) {
  FIND_TASK(struct RowsTask);
  if (group == 0 && get_local_id(0) == 0 && task.flag_offset != kInvalidOffset) {
    *(__global uint*)(output_buffer + task.flag_offset) = 0;
  }
  const uint end = min((group + 1) * kRowVectorsPerGroup, task.shards.shard_count * task.pitch);
  for (uint i = group * kRowVectorsPerGroup + get_local_id(0); i < end; i += kGroupSize) {
    __global const uchar* buffer = input_buffer;
    SELECT_SHARD_BUFFER(buffer, task.shards, i / task.pitch);
    work[task.first_row + i] =
        read_vector(buffer, task.shards,
                    make_cursor(input_buffer, task.shards, i / task.pitch, i % task.pitch));
  }
}

KERNEL(scatter) {
  FIND_TASK(struct RowsTask);
  const uint row_count = task.shards.shard_count + task.check_rows;
  const uint end = min((group + 1) * kRowVectorsPerGroup, row_count * task.pitch);
  uint4 checks = 0;
  for (uint i = group * kRowVectorsPerGroup + get_local_id(0); i < end; i += kGroupSize) {
    const uint4 value = work[task.first_row + i];
    if (i / task.pitch < task.shards.shard_count) {
      __global uchar* buffer = output_buffer;
      SELECT_SHARD_BUFFER(buffer, task.shards, i / task.pitch);
      write_vector(buffer, task.shards,
                   make_cursor(input_buffer, task.shards, i / task.pitch, i % task.pitch), value);
    } else {
      checks |= value;
    }
  }
  if ((checks.x | checks.y | checks.z | checks.w) != 0) {
    atomic_or((__global uint*)(output_buffer + task.flag_offset), 1);
  }
}
