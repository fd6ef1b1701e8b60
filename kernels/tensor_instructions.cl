// The instructions used by tensor_multiply.cl. With -DINLINE_PTX they are NVIDIA's (sm_80 and up);
// without, a slow emulation in plain OpenCL C lets any device test the kernel's indexing.
//
// multiply_bits takes 16 x 256 bits A, and 256 x 64 bits B, which are one block of masks. Lane
// 4g + t of a warp holds A's rows g and g + 8 for k = 32t to 32t + 31, and then for 128 more. It
// gets, for those rows and the columns 8j + 2t and 8j + 2t + 1, the count of the k at which both
// have a 1.

#ifdef INLINE_PTX

#define DECLARE_EXCHANGE __local uint* exchange = 0

uint get_local_address(__local const void* pointer) { return (uint)(size_t)pointer; }

typedef struct {
  uint words[16];
} Masks;

void load_masks(Masks* b, __local const uint4* block) {
  UNROLL
  for (uint i = 0; i < 16; i += 4) {
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
                     : "=r"(b->words[i]), "=r"(b->words[i + 1]), "=r"(b->words[i + 2]),
                       "=r"(b->words[i + 3])
                     : "r"(get_local_address(block + 8 * i + get_local_id(0) % 32))
                     : "memory");
  }
}

void multiply_bits(uint* c, const uint* a, const Masks* b, __local uint* exchange) {
  UNROLL
  for (uint j = 0; j < 8; ++j) {
    __asm__ volatile(
        "mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc "
        "{%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+r"(c[4 * j]), "+r"(c[4 * j + 1]), "+r"(c[4 * j + 2]), "+r"(c[4 * j + 3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b->words[2 * j]),
          "r"(b->words[2 * j + 1]));
  }
}

uint select_halves(uint a, uint b, bool high) {
  uint halves;
  __asm__("prmt.b32 %0,%1,%2,%3;" : "=r"(halves) : "r"(a), "r"(b), "r"(high ? 0x7632 : 0x5410));
  return halves;
}

uint shift_in_low_bit(uint bits, uint count) {
  __asm__("shf.r.wrap.b32 %0,%0,%1,1;" : "+r"(bits) : "r"(count));
  return bits;
}

void start_copy(__local uint4* to, __global const uint4* from) {
  __asm__ volatile("cp.async.cg.shared.global [%0],[%1],16;" ::"r"(get_local_address(to)), "l"(from)
                   : "memory");
}
#define COMMIT_COPY_GROUP() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define WAIT_FOR_COPY_GROUPS(n) __asm__ volatile("cp.async.wait_group %0;" ::"n"(n) : "memory")

#else

#define DECLARE_EXCHANGE __local uint exchange[kGroupSize * 4]

typedef __local const uint4* Masks;

void load_masks(Masks* b, __local const uint4* block) { *b = block; }

void multiply_bits(uint* c, const uint* a, const Masks* b, __local uint* exchange) {
  const uint item = get_local_id(0);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint i = 0; i < 4; ++i) exchange[item / 4 * 16 + i * 4 + item % 4] = a[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint i = 0; i < 64; ++i) {
    const uint j = i / 8, row = i / 4 % 2, column = i / 2 % 2, k_half = i % 2;
    const uint4 ones = popcount(vload4(item / 4 * 4 + 2 * k_half + row, exchange) &
                                (*b)[(2 * j + k_half) * 8 + item % 4 * 2 + column]);
    c[i / 2] += ones.x + ones.y + ones.z + ones.w;
  }
}

uint select_halves(uint a, uint b, bool high) {
  return high ? HIGH_HALVES(a, b) : LOW_HALVES(a, b);
}
uint shift_in_low_bit(uint bits, uint count) { return bits >> 1 | count << 31; }

void start_copy(__local uint4* to, __global const uint4* from) { *to = *from; }
#define COMMIT_COPY_GROUP()
#define WAIT_FOR_COPY_GROUPS(n)

#endif
