// The microbenchmark kernels. They are so simple that a wrong result implicates the device or its
// driver. The host launches exactly one work-item for each word, or for each pair in sort_phase.

__kernel void double_words(__global uint* words) { words[get_global_id(0)] *= 2; }

// Each work-item adds four words.
__kernel void add_vectors(__global const uint4* a, __global const uint4* b, __global uint4* sum) {
  const size_t i = get_global_id(0);
  sum[i] = a[i] + b[i];
}

// One phase of odd-even transposition sort: orders the pairs that start at `first`, 0 or 1.
__kernel void sort_phase(__global uint* words, uint count, uint first) {
  const size_t i = 2 * get_global_id(0) + first;
  if (i + 1 >= count) return;
  const uint left = words[i];
  const uint right = words[i + 1];
  words[i] = min(left, right);
  words[i + 1] = max(left, right);
}
