// Computes the fingerprints and CRCs with which the host verifies a pass, from the transfer
// buffers or in place. It shares no arithmetic with the kernels that it checks.
//
// A cluster of work-items takes a segment, and its members take the 64-byte blocks round-robin. A
// fingerprint is a polynomial in six secret keys, with the segment's vectors as coefficients: each
// member applies Horner's rule with the first key, and a tree reduction uses the other five.

uint4 multiply_by_key(__local const uint2* key, uint4 value) {
  const uint words[4] = {value.x, value.y, value.z, value.w};
  uint4 product = 0;
  UNROLL
  for (uint i = 0; i < 32; ++i) {
    const uint entry = 16 * i + (words[i / 8] >> i % 8 * 4 & 15);
    product ^= (uint4)(key[entry], key[kKeyEntries / 2 + entry]);
  }
  return product;
}

void load_key(__global const struct FieldTables* field, uint key_index, __local uint2* key) {
  for (uint i = get_local_id(0); i < kKeyEntries; i += kGroupSize) {
    key[i] = ((__global const uint2*)field->keys[key_index])[i];
  }
}

uint shift_crc(__local const uint* table, uint crc) {
  uint shifted = 0;
  UNROLL
  for (uint i = 0; i < 8; ++i) shifted ^= table[16 * i + (crc >> 4 * i & 15)];
  return shifted;
}

// Extends a member's CRC past the other members' blocks, and then by its own next block.
uint extend_crc(__local const uint* crc_shifts, uint crc, const uint* words) {
  crc = shift_crc(crc_shifts + 128, crc);
  UNROLL
  for (uint i = 0; i < 16; ++i) crc = shift_crc(crc_shifts, crc ^ words[i]);
  return crc;
}

uint multiply_crc(uint crc, uint factor) {
  uint product = 0;
  UNROLL
  for (uint bit = 0; bit < 32; ++bit) {
    product ^= (factor >> (31 - bit) & 1) * crc;
    crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
  }
  return product;
}

// Reads min(bytes, 64) bytes at `offset`, and pads them with zeros to 64.
void read_block(__global const uchar* buffer, ShardOffset offset, uint bytes, uint* words) {
  if (offset % 16 == 0 && bytes >= 64) {
    UNROLL
    for (uint i = 0; i < 4; ++i) {
      const uint4 value = ((__global const uint4*)(buffer + offset))[i];
      words[4 * i] = value.x;
      words[4 * i + 1] = value.y;
      words[4 * i + 2] = value.z;
      words[4 * i + 3] = value.w;
    }
    return;
  }
  __global const uint* aligned = (__global const uint*)buffer + offset / 4;
  uint low = aligned[0];
  UNROLL
  for (uint i = 0; i < 16; ++i) {
    const uint high = 4 * (i + 1) < offset % 4 + bytes ? aligned[i + 1] : 0;
    const uint valid_bytes = min(sub_sat(bytes, 4 * i), 4u);
    words[i] = (uint)(upsample(high, low) >> offset % 4 * 8 & ((1ul << 8 * valid_bytes) - 1));
    low = high;
  }
}

// Converts a block in the split layout to whole symbols, in a fixed but arbitrary order.
void join_halves(__global const uchar* buffer, ShardOffset offset, uint bytes, uint* words) {
  uint high[16];
  UNROLL
  for (uint i = 0; i < 8; ++i) high[i] = words[8 + i];
  if (bytes < 64) {
    read_block(buffer, offset, bytes / 2, words);
    read_block(buffer, offset + bytes / 2, bytes / 2, high);
  }
  UNROLL
  for (uint i = 0; i < 8; ++i) {
    words[8 + i] = HIGH_BYTES(words[i], high[i]);
    words[i] = LOW_BYTES(words[i], high[i]);
  }
}

// Orders the work-items member by member, so that those still active in a reduction are adjacent.
uint get_reduction_index(uint item) {
  return item % kClusterSize * kClustersPerGroup + item / kClusterSize;
}

KERNEL(digest) {
  __local uint2 key[kKeyEntries];
  __local uint crc_shifts[2 * 128];
  __local uint4 fingerprints[kGroupSize];
  __local uint crcs[kGroupSize];
  FIND_TASK(struct DigestTask);
  __global const struct FieldTables* field = tables + task.field;
  const uint item = get_local_id(0);
  load_key(field, 0, key);
  crc_shifts[item] = field->crc_shifts[item / 128][item % 128];
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint blocks_per_stripe = divide_up(task.inputs.shard_bytes, 64);
  const uint block_count = task.inputs.stripe_count * blocks_per_stripe;
  const uint segments_per_shard = divide_up(block_count, kSegmentBytes / 64);
  const uint digest_count =
      (task.inputs.shard_count + task.outputs.shard_count) * segments_per_shard;
  const uint segment = group * kClustersPerGroup + item / kClusterSize;
  uint4 fingerprint = 0;
  uint crc = 0;
  uint last_block = 0;
  if (segment < digest_count) {
    const bool is_input = segment / segments_per_shard < task.inputs.shard_count;
    const struct ShardTable table = is_input ? task.inputs : task.outputs;
    __global const uchar* buffer = is_input ? input_buffer : output_buffer;
    const uint shard = segment / segments_per_shard - (is_input ? 0 : task.inputs.shard_count);
    SELECT_SHARD_BUFFER(buffer, table, shard);
    const ShardOffset shard_start = get_shard_start(input_buffer, table, shard);
    const ShardOffset stripe_stride = get_stripe_stride(input_buffer, table, shard);
    const uint first_block = segment % segments_per_shard * (kSegmentBytes / 64);
    const uint end_block = min(first_block + kSegmentBytes / 64, block_count);
    for (uint block = first_block + item % kClusterSize; block < end_block; block += kClusterSize) {
      const uint stripe = table.stripe_count == 1 ? 0 : block / blocks_per_stripe;
      const uint position = 64 * (block - stripe * blocks_per_stripe);
      const ShardOffset offset = shard_start + stripe * stripe_stride + position;
      uint words[16];
      read_block(buffer, offset, table.shard_bytes - position, words);
      if (COMPUTES_CRCS(task)) crc = extend_crc(crc_shifts, crc, words);
      if (table.is_split) join_halves(buffer, offset, table.shard_bytes - position, words);
      UNROLL
      for (uint i = 0; i < 16; i += 4) {
        fingerprint = multiply_by_key(key, fingerprint) ^
                      (uint4)(words[i], words[i + 1], words[i + 2], words[i + 3]);
      }
      last_block = block - first_block;
    }
  }
  fingerprints[get_reduction_index(item)] = fingerprint;
  crcs[get_reduction_index(item)] = multiply_crc(crc, field->crc_to_end[last_block]);

  for (uint level = 1; level < kKeyCount; ++level) {
    barrier(CLK_LOCAL_MEM_FENCE);
    load_key(field, level, key);
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint active_count = kGroupSize >> level;
    if (item < active_count) {
      fingerprints[item] ^= multiply_by_key(key, fingerprints[item + active_count]);
      crcs[item] ^= crcs[item + active_count];
    }
  }

  const uint index = group * kClustersPerGroup + item;
  if (item >= kClustersPerGroup || index >= digest_count) return;
  __global struct Digest* result =
      (__global struct Digest*)(output_buffer + task.digests_offset) + index;
  vstore4(fingerprints[item], 0, result->fingerprint);
  result->checksum.crc = crcs[item];
  result->checksum.nonce = task.nonce + index;
}

KERNEL(checksum) {
  __local uint crc_shifts[2 * 128];
  __local uint crcs[kGroupSize];
  FIND_TASK(struct ChecksumTask);
  const uint item = get_local_id(0);
  crc_shifts[item] = tables->crc_shifts[item / 128][item % 128];
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint segment_index = group * kClustersPerGroup + item / kClusterSize;
  uint crc = 0;
  uint last_block = 0;
  if (segment_index < task.segment_count) {
    const struct Segment segment = INPUT_ARRAY(struct Segment, task.segments_offset)[segment_index];
    __global const uchar* buffer =
        segment_index < task.input_segment_count ? input_buffer : output_buffer;
    for (uint block = item % kClusterSize; 64 * block < segment.bytes; block += kClusterSize) {
      uint words[16];
      read_block(buffer, segment.offset + 64 * block, segment.bytes - 64 * block, words);
      crc = extend_crc(crc_shifts, crc, words);
      last_block = block;
    }
  }
  crcs[get_reduction_index(item)] = multiply_crc(crc, tables->crc_to_end[last_block]);
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint index = group * kClustersPerGroup + item;
  if (item >= kClustersPerGroup || index >= task.segment_count) return;
  struct Checksum result = {0, task.nonce + index};
  for (uint i = item; i < kGroupSize; i += kClustersPerGroup) result.crc ^= crcs[i];
  ((__global struct Checksum*)(output_buffer + task.checksums_offset))[index] = result;
}
