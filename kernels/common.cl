// Prepended to every kernel, after tasks.h.

#define UNROLL _Pragma("unroll")

// NVIDIA ignores a limit on registers for a kernel that states its group size.
#ifdef LIMITED_REGISTERS
#define GROUP_SIZE
#else
#define GROUP_SIZE __attribute__((reqd_work_group_size(kGroupSize, 1, 1)))
#endif

// With -DIN_PLACE, a shard may lie in an external buffer instead of a transfer buffer.
#ifdef IN_PLACE
typedef ulong ShardOffset;
#define FOUR_BUFFERS(name) \
  __global uchar *name##0, __global uchar *name##1, __global uchar *name##2, __global uchar *name##3
#define EXTERNAL_BUFFERS                                                          \
  , FOUR_BUFFERS(external_a), FOUR_BUFFERS(external_b), FOUR_BUFFERS(external_c), \
      FOUR_BUFFERS(external_d)
#define SELECT_OF_FOUR(n, a, b, c, d) ((n) & 2 ? ((n) & 1 ? d : c) : ((n) & 1 ? b : a))
#define SELECT_NAMED(n, name) SELECT_OF_FOUR(n, name##0, name##1, name##2, name##3)
#define SELECT_EXTERNAL(n)                                                           \
  SELECT_OF_FOUR((n) >> 2, SELECT_NAMED(n, external_a), SELECT_NAMED(n, external_b), \
                 SELECT_NAMED(n, external_c), SELECT_NAMED(n, external_d))
// Points `buffer`, which is a transfer buffer, to the buffer that holds the shard.
#define SELECT_SHARD_BUFFER(buffer, table, shard)                                                  \
  const uint buffer_number = INPUT_ARRAY(ulong, table.starts_offset)[shard] >> kBufferNumberShift; \
  if (buffer_number != 0) buffer = SELECT_EXTERNAL(buffer_number - 1)
#define SHARD_OFFSET_MASK ((1ul << kBufferNumberShift) - 1)
#define COMPUTES_CRCS(task) (task.inputs.stripe_count == 1 && task.skips_crcs == 0)
#else
typedef uint ShardOffset;
#define EXTERNAL_BUFFERS
#define SELECT_SHARD_BUFFER(buffer, table, shard)
#define SHARD_OFFSET_MASK 0xFFFFFFFF
#define COMPUTES_CRCS(task) (task.inputs.stripe_count == 1)
#endif

// Every kernel has this signature.
#define KERNEL(name)                                                                               \
  __kernel GROUP_SIZE void name(__global const uchar* restrict input_buffer, __global uint4* work, \
                                __global uchar* output_buffer,                                     \
                                __global const struct FieldTables* restrict tables,                \
                                uint tasks_offset, uint task_count EXTERNAL_BUFFERS)

#define INPUT_ARRAY(type, offset) ((__global const type*)(input_buffer + (offset)))

// Declares `task`, which owns this work-group, and `group`, the work-group's index in that task.
#define FIND_TASK(type)                                                                        \
  const type task = INPUT_ARRAY(                                                               \
      type,                                                                                    \
      tasks_offset)[find_task(INPUT_ARRAY(uint, tasks_offset), sizeof(type) / 4, task_count)]; \
  const uint group = get_group_id(0) - task.first_group

uint find_task(__global const uint* first_groups, uint stride, uint count) {
  uint first = 0;
  while (count > 1) {
    const uint skip = count / 2;
    if (first_groups[(first + skip) * stride] <= get_group_id(0)) first += skip;
    count -= skip;
  }
  return first;
}

uint divide_up(uint value, uint divisor) { return (value + divisor - 1) / divisor; }

ShardOffset get_shard_start(__global const uchar* input_buffer, const struct ShardTable table,
                            uint shard) {
  return INPUT_ARRAY(ShardOffset, table.starts_offset)[shard] & SHARD_OFFSET_MASK;
}

ShardOffset get_stripe_stride(__global const uchar* input_buffer, const struct ShardTable table,
                              uint shard) {
  return table.strides_offset == kInvalidOffset
             ? 0
             : INPUT_ARRAY(ShardOffset, table.strides_offset)[shard];
}

// The index in a bit matrix of the vector that holds eight 16-bit masks: those that compute one
// `bit` of a `row` of the product from the columns of `octet`. A block is in tensor core order.
uint get_mask_index(uint columns, uint row, uint octet, uint bit) {
  const uint block = row / kBlockRows * divide_up(columns, kBlockColumns) + octet / 2;
  return block * kBlockVectors + (bit / 2 * 2 + octet % 2) * 8 + row % kBlockRows * 2 + bit % 2;
}

// The low halves of two words concatenated, and the high halves.
#define LOW_HALVES(a, b) (((a) & 0xFFFF) | (b) << 16)
#define HIGH_HALVES(a, b) ((a) >> 16 | ((b) & 0xFFFF0000))

// The low bytes of the four symbols in two words, and the high bytes. The pair is its own inverse.
#define LOW_BYTES(a, b) (((a) & 0x00FF00FF) | ((b) << 8 & 0xFF00FF00))
#define HIGH_BYTES(a, b) (((a) >> 8 & 0x00FF00FF) | ((b) & 0xFF00FF00))
