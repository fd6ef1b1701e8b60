// The kernels' parameters. Compiled as both C++ and OpenCL C.
//
// One launch runs a list of tasks, so unrelated jobs share it. Each task owns consecutive
// work-groups, from its `first_group`. There are four buffers:
//   input_buffer   the uploads; `_offset` members are byte offsets into it, unless stated otherwise
//   work           rows of little-endian symbols, and bit matrices; indexed in 16-byte vectors
//   output_buffer  the downloads
//   tables         each field's FieldTables
// With -DIN_PLACE, kExternalBufferCount buffers of clients follow; see common.cl.
#ifndef PARITYD_KERNELS_TASKS_H_
#define PARITYD_KERNELS_TASKS_H_

#ifndef __OPENCL_C_VERSION__
namespace parityd::kernel {
using uint = unsigned int;
using ushort = unsigned short;
#endif

enum {
  kGroupSize = 256,  // Work-items in a group, in every kernel.
  kInvalidOffset = 0x7FFFFFFF,

  kRowVectorsPerGroup = 4 * kGroupSize,

  // Bit matrices are padded with zeros to whole blocks.
  kBlockRows = 4,
  kBlockColumns = 16,
  kBlockVectors = 128,

  // The target rows and the vectors of each row that one work-group multiplies.
  kPortableRows = 32,
  kPortableVectors = 128,
  kTensorRows = 8,
  kTensorVectors = 32,

  kTransformMaxLevels = 8,      // In one task.
  kTransformGroupUnits = 1024,  // A unit is two vectors.

  // A cluster of work-items computes the digest of one segment.
  kSegmentBytes = 16384,
  kClusterSize = 32,
  kClustersPerGroup = kGroupSize / kClusterSize,
  kKeyCount = 6,
  kKeyEntries = 2 * 32 * 16,

  kExternalBufferCount = 16,
  kBufferNumberShift = 56,

  kCauchyForm = 0,
  kPowerForm = 1,
};

struct FieldTables {
  ushort bit_rows[65536][16];     // [c][b]: the bits of x whose XOR is bit b of c * x.
  ushort bit_columns[65536][16];  // [c][b]: c times bit b.
  ushort log[65536];
  ushort exp[65536];
  // For the digest kernel. A key times each value of each nibble of a vector: all the products'
  // low halves, then their high halves.
  uint keys[kKeyCount][kKeyEntries][2];
  uint crc_shifts[2][8 * 16];  // By nibble: past one word; past the cluster's other blocks.
  uint crc_to_end[kSegmentBytes / 64];  // The factor that shifts from a block's end to a segment's.
};

// The locations of a tile's input shards in input_buffer, or of its outputs in output_buffer.
// With -DIN_PLACE, starts and strides have 64 bits, and a start's bits from kBufferNumberShift are
// 0 for that buffer, or n + 1 for external buffer n.
struct ShardTable {
  uint shard_count;
  uint shard_bytes;
  uint stripe_count;
  uint is_split;        // Whether the shards have Layout::kSplit.
  uint starts_offset;   // For each shard, its byte offset in the first stripe.
  uint strides_offset;  // For each shard, the bytes from one stripe to the next; or kInvalidOffset.
};

// Copies shards to consecutive rows, or back. A row holds one shard of every stripe, concatenated.
struct RowsTask {
  uint first_group;
  struct ShardTable shards;
  uint check_rows;  // After the shards' rows, when scattering.
  uint pitch;       // In vectors: the length of a row, rounded up to a block.
  uint first_row;
  uint flag_offset;  // In output_buffer: a word that a non-zero check row sets; or kInvalidOffset.
};

// Writes the bit matrix of a Matrix.
struct ExpandTask {
  uint first_group;
  uint rows;
  uint columns;
  uint rows_offset;
  uint columns_offset;
  uint table_offset;
  uint table_stride;
  uint form;
  uint field;
  uint order;
  uint matrix;
};

struct MultiplyTask {
  uint first_group;
  uint rows;
  uint columns;
  uint pitch;
  uint source;
  uint target;
  uint addend;  // Or kInvalidOffset.
  uint matrix;
};

// Some consecutive levels of one side of a Transform.
struct TransformTask {
  uint first_group;
  uint field;
  uint pitch;
  uint levels;
  uint first_level;
  uint level_count;
  uint to_values;
  uint groups;
  uint points_offset;
  uint slots_offset;  // If not kInvalidOffset, `to` (to values) or `from` (otherwise) is the step's
                      // rows.
  uint from;
  uint from_groups;  // If not 0, every group starts as the sum of this many at `from`.
  uint to;
  uint addend;  // Or kInvalidOffset.
};

// Writes a Digest for each segment of each input, and then of each output. With several stripes, a
// shard is its stripes concatenated, each padded to whole blocks, and its CRC is not computed.
struct DigestTask {
  uint first_group;
  struct ShardTable inputs;
  struct ShardTable outputs;
  uint field;
  uint nonce;           // Of the first digest. Random; later digests count up from it.
  uint digests_offset;  // In output_buffer.
  uint skips_crcs;      // Only with -DIN_PLACE.
};

struct Segment {
  uint offset;
  uint bytes;  // At most kSegmentBytes.
};

// Writes a Checksum for each of a list of segments.
struct ChecksumTask {
  uint first_group;
  uint segments_offset;
  uint segment_count;
  uint input_segment_count;  // These come first. The others are in output_buffer.
  uint nonce;                // As in DigestTask.
  uint checksums_offset;     // In output_buffer.
};

struct Checksum {
  uint crc;  // CRC32C without its two inversions, of the segment padded with zeros.
  uint nonce;
};

struct Digest {
  uint fingerprint[4];  // Little-endian symbols.
  struct Checksum checksum;
};

#ifndef __OPENCL_C_VERSION__
}  // namespace parityd::kernel
#endif

#endif  // PARITYD_KERNELS_TASKS_H_
