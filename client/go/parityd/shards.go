package parityd

import (
	"cmp"
	"hash/crc32"
	"math"
	"slices"
	"unsafe"

	"google.golang.org/grpc/codes"

	pb "parityd.example/parityd.git/client/go/paritydv1"
)

// Code is everything that decides the parity's bytes. Store it with the stripe.
type Code struct {
	// Name is one of the names from ListCodes, such as "leopard16".
	Name                     string
	DataShards, ParityShards int
	// Exponents is only for "par2": one for each parity shard. Empty means 0 to m-1.
	Exponents []uint32
	// Matrix is only for "matrix8" and "matrix16": the m x k coefficients, row by row.
	Matrix []uint32
}

func (c Code) toProto() *pb.Code {
	return &pb.Code{
		Name: c.Name, DataShards: toUint32(c.DataShards), ParityShards: toUint32(c.ParityShards),
		Exponents: c.Exponents, Matrix: c.Matrix,
	}
}

// Shard is the bytes of one shard, with its index in the stripe.
type Shard struct {
	Index int
	Data  []byte
}

// Select returns the shards of stripe at the given indexes. They alias stripe's memory.
func Select(stripe [][]byte, indexes ...int) []Shard {
	shards := make([]Shard, len(indexes))
	for i, index := range indexes {
		shards[i] = Shard{index, stripe[index]}
	}
	return shards
}

// Enumerate returns consecutive shards, starting at firstIndex. They alias data's memory.
func Enumerate(data [][]byte, firstIndex int) []Shard {
	shards := make([]Shard, len(data))
	for i := range data {
		shards[i] = Shard{firstIndex + i, data[i]}
	}
	return shards
}

// toUint32 maps a value that is out of range to one that the daemon rejects.
func toUint32(value int) uint32 { return uint32(min(uint64(value), math.MaxUint32)) }

func convertAll[From, To any](values []From, convert func(From) To) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func computeCRC(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func newShardMessage(shard Shard) *pb.Shard {
	return &pb.Shard{Index: new(toUint32(shard.Index)), Data: shard.Data, Crc32C: new(computeCRC(shard.Data))}
}

// checkCRC compares a shard of a response with the CRC that the device computed.
func checkCRC(shard Shard, expected uint32) *Error {
	if actual := computeCRC(shard.Data); actual != expected {
		failure := newError(codes.DataLoss, "output shard %d has CRC32C %#08x; expected %#08x", shard.Index, actual, expected)
		failure.Reason = ReasonCRCMismatch
		return failure
	}
	return nil
}

// checkShardMessage verifies the index, size and CRC of a shard of a response.
func checkShardMessage(message *pb.Shard, index, size int) *Error {
	if message == nil || message.Crc32C == nil {
		return newError(codes.Unimplemented, "output shard %d has no CRC32C", index)
	}
	if message.GetIndex() != toUint32(index) || len(message.Data) != size {
		return newError(codes.Internal, "the response has shard %d with %d bytes; expected shard %d with %d",
			message.GetIndex(), len(message.Data), index, size)
	}
	return checkCRC(Shard{index, message.Data}, *message.Crc32C)
}

// copyShardMessages verifies the shards of a response and copies them to outputs.
func copyShardMessages(outputs []Shard, messages []*pb.Shard) *Error {
	if len(messages) != len(outputs) {
		return newError(codes.Internal, "the response has %d shards; expected %d", len(messages), len(outputs))
	}
	for i, output := range outputs {
		if failure := checkShardMessage(messages[i], output.Index, len(output.Data)); failure != nil {
			return failure
		}
		copy(output.Data, messages[i].Data)
	}
	return nil
}

func getAddress(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

// overlapChecker finds outputs that overlap another shard. The daemon cannot do that for shards
// that the client copies.
type overlapChecker []addressRange

type addressRange struct {
	start, end uintptr
	isOutput   bool
	// Keeps the memory on the heap, where its address is stable.
	data *byte
}

func (o *overlapChecker) add(data []byte, isOutput bool) {
	start, size := getAddress(data), uintptr(len(data))
	if last := len(*o) - 1; last >= 0 && (*o)[last].end == start && (*o)[last].isOutput == isOutput {
		(*o)[last].end += size
	} else if size > 0 {
		*o = append(*o, addressRange{start, start + size, isOutput, &data[0]})
	}
}

func (o *overlapChecker) check() error {
	slices.SortFunc(*o, func(a, b addressRange) int { return cmp.Compare(a.start, b.start) })
	var end, outputEnd uintptr
	for _, r := range *o {
		if r.start < outputEnd || r.isOutput && r.start < end {
			return newError(codes.InvalidArgument, "an output overlaps another shard at address %#x; expected disjoint memory", r.start)
		}
		end = max(end, r.end)
		if r.isOutput {
			outputEnd = r.end
		}
	}
	return nil
}
