// Matrix multiply on single-bit tensor cores. A bit of the product is the parity of
// popcount(source bits & mask bits), and the instruction sums 256 such bits at once.
//
// A warp takes 64 symbols of 4 target rows. Each step covers 16 source rows, whose strip and whose
// masks pass through a ring buffer of stages in local memory, copied several steps ahead. No
// work-item may return early, so those past an edge repeat its last row or vector and store
// nothing.
//
// -DSTAGES is the length of the ring: at least 3, at 12 KiB each.

enum {
  kRowWarps = kTensorRows / kBlockRows,
  kColumnWarps = kTensorVectors / 8,
  kSourceVectors = kBlockColumns * kTensorVectors,
  kStageVectors = kSourceVectors + kRowWarps * kBlockVectors,
  kStages = STAGES,
  kStepsPerBarrier = kStages >= 8 ? 2 : 1,
  kSourceCopies = kSourceVectors / kGroupSize,
  kMaskCopies = kRowWarps * kBlockVectors / kGroupSize,
};

// The XOR spreads the four rows that adjacent lanes read over all the banks.
uint get_source_index(uint row, uint vector_index) {
  return row * kTensorVectors + (vector_index ^ (row & 6));
}

struct Operands {
  uint sources[4][4];  // An A for each word of a vector.
  Masks masks;
};

void load_operands(struct Operands* operands, __local const uint4* stage) {
  const uint lane = get_local_id(0) % 32;
  const uint warp = get_local_id(0) / 32;
  const uint vector_index = warp % kColumnWarps * 8 + lane / 4;
  UNROLL
  for (uint i = 0; i < 4; ++i) {
    const uint row = i / 2 * 8 + lane % 4 * 2;
    const uint4 even = stage[get_source_index(row, vector_index)];
    const uint4 odd = stage[get_source_index(row + 1, vector_index)];
    operands->sources[0][i] = select_halves(even.x, odd.x, i % 2);
    operands->sources[1][i] = select_halves(even.y, odd.y, i % 2);
    operands->sources[2][i] = select_halves(even.z, odd.z, i % 2);
    operands->sources[3][i] = select_halves(even.w, odd.w, i % 2);
  }
  load_masks(&operands->masks, stage + kSourceVectors + warp / kColumnWarps * kBlockVectors);
}

void start_stage(const struct MultiplyTask task, __global const uint4* work, uint first_block,
                 uint strip, uint step, __local uint4* ring) {
  __local uint4* stage = ring + step % kStages * kStageVectors;
  const uint steps = divide_up(task.columns, kBlockColumns);
  if (step < steps) {
    UNROLL
    for (uint copy = 0; copy < kSourceCopies; ++copy) {
      const uint i = copy * kGroupSize + get_local_id(0);
      const uint row = min(step * kBlockColumns + i / kTensorVectors, task.columns - 1);
      const uint vector_index = task.source + min(strip + i % kTensorVectors, task.pitch - 1);
      start_copy(stage + get_source_index(i / kTensorVectors, i % kTensorVectors),
                 work + (row * task.pitch + vector_index));
    }
    UNROLL
    for (uint copy = 0; copy < kMaskCopies; ++copy) {
      const uint i = copy * kGroupSize + get_local_id(0);
      const uint block = min(first_block + i / kBlockVectors, (task.rows - 1) / kBlockRows);
      start_copy(stage + kSourceVectors + i,
                 work + (task.matrix + (block * steps + step) * kBlockVectors + i % kBlockVectors));
    }
  }
  COMMIT_COPY_GROUP();
}

KERNEL(tensor_multiply) {
  __local uint4 ring[kStages * kStageVectors] __attribute__((aligned(128)));
  DECLARE_EXCHANGE;
  FIND_TASK(struct MultiplyTask);
  const uint row_groups = divide_up(task.rows, kTensorRows);
  const uint first_block = group % row_groups * kRowWarps;
  const uint strip = group / row_groups * kTensorVectors;
  UNROLL
  for (uint step = 0; step < kStages - 1; ++step) {
    start_stage(task, work, first_block, strip, step, ring);
  }

  uint counts[4][32];
  UNROLL
  for (uint i = 0; i < 128; ++i) counts[i / 32][i % 32] = 0;
  struct Operands operands[2];
  WAIT_FOR_COPY_GROUPS(kStages - 2);
  barrier(CLK_LOCAL_MEM_FENCE);
  load_operands(&operands[0], ring);

  // Two steps an iteration: the operands of one are loaded while those of the other are in use.
  const uint steps = divide_up(task.columns, kBlockColumns);
  for (uint first_step = 0; first_step < steps; first_step += 2) {
    UNROLL
    for (uint phase = 0; phase < 2; ++phase) {
      const uint step = first_step + phase;
      if (step == steps) break;
      UNROLL
      for (uint word = 0; word < 4; ++word) {
        multiply_bits(counts[word], operands[phase].sources[word], &operands[phase].masks,
                      exchange);
      }
      if (phase % kStepsPerBarrier == 0) {
        WAIT_FOR_COPY_GROUPS(kStages - 2 - kStepsPerBarrier);
        barrier(CLK_LOCAL_MEM_FENCE);
      }
      load_operands(&operands[1 - phase], ring + (step + 1) % kStages * kStageVectors);
      start_stage(task, work, first_block, strip, step + kStages - 1, ring);
    }
  }

  // Each lane now holds every bit of 8 symbols of one row, in the low bits of its counts.
  uint words[4] = {0, 0, 0, 0};
  UNROLL
  for (uint i = 0; i < 128; ++i) {
    words[i / 32] =
        shift_in_low_bit(words[i / 32], counts[i / 32][i % 16 / 2 * 4 + i / 16 % 2 * 2 + i % 2]);
  }
  const uint lane = get_local_id(0) % 32;
  const uint warp = get_local_id(0) / 32;
  const uint row = (first_block + warp / kColumnWarps) * kBlockRows + lane % 4;
  const uint vector_index = strip + warp % kColumnWarps * 8 + lane / 4;
  if (row < task.rows && vector_index < task.pitch) {
    uint4 value = (uint4)(words[0], words[1], words[2], words[3]);
    if (task.addend != kInvalidOffset) value ^= work[task.addend + row * task.pitch + vector_index];
    work[task.target + row * task.pitch + vector_index] = value;
  }
}
