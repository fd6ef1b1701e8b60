package parityd

import (
	"cmp"
	"context"
	"iter"
	"math/bits"
	"slices"

	"google.golang.org/grpc/codes"

	pb "parityd.example/parityd.git/client/go/paritydv1"
)

const maxStridedStripes = 1 << 20

// StridedShards locates the inputs or the outputs of a strided batch. Shard i of stripe s starts at
// Memory[Positions[i]*ShardStride + s*StripeStride].
type StridedShards struct {
	Memory                    []byte
	ShardStride, StripeStride int
	// Indexes holds the index in the code of each shard of a stripe. It may be nil where all data
	// shards or all parity shards are implied.
	Indexes []int
	// Positions has one entry for each shard of a stripe. Nil means 0, 1, 2 and so on.
	Positions []int
}

// StridedBatch is many stripes with one code, shard size and erasure pattern.
type StridedBatch struct {
	StripeCount, ShardBytes int
	Inputs, Outputs         StridedShards
}

// EncodeStrided is Encode for each stripe of batch. An error applies to the whole batch.
func (c *Client) EncodeStrided(ctx context.Context, code Code, batch StridedBatch) error {
	_, err := c.runStrided(ctx, encodeOperation, code, batch)
	return err
}

// ReconstructStrided is Reconstruct for each stripe of batch.
func (c *Client) ReconstructStrided(ctx context.Context, code Code, batch StridedBatch) error {
	_, err := c.runStrided(ctx, reconstructOperation, code, batch)
	return err
}

// UpdateStrided is Update for each stripe of batch.
func (c *Client) UpdateStrided(ctx context.Context, code Code, batch StridedBatch) error {
	_, err := c.runStrided(ctx, updateOperation, code, batch)
	return err
}

// VerifyStrided returns the numbers of the inconsistent stripes of batch, in ascending order.
func (c *Client) VerifyStrided(ctx context.Context, code Code, batch StridedBatch) ([]int, error) {
	batch.Outputs = StridedShards{}
	return c.runStrided(ctx, verifyOperation, code, batch)
}

func makeSequence(first, count int) []int {
	values := make([]int, count)
	for i := range values {
		values[i] = first + i
	}
	return values
}

// resolve fills in the implied indexes and positions, and checks the layouts.
func (b *StridedBatch) resolve(operation pb.CodeStridedRequest_Operation, code Code) error {
	const maxShardCount = 1 << 16
	if b.StripeCount < 1 || b.ShardBytes < 1 {
		return newError(codes.InvalidArgument, "StripeCount is %d and ShardBytes is %d; expected at least 1", b.StripeCount, b.ShardBytes)
	}
	if min(code.DataShards, code.ParityShards) < 1 || max(code.DataShards, code.ParityShards) > maxShardCount {
		return newError(codes.InvalidArgument, "DataShards is %d and ParityShards is %d; expected 1 to %d", code.DataShards, code.ParityShards, maxShardCount)
	}
	if operation == encodeOperation && b.Inputs.Indexes == nil {
		b.Inputs.Indexes = makeSequence(0, code.DataShards)
	}
	if operation == encodeOperation || operation == updateOperation {
		parityIndexes := makeSequence(code.DataShards, code.ParityShards)
		if b.Outputs.Indexes != nil && !slices.Equal(b.Outputs.Indexes, parityIndexes) {
			return newError(codes.InvalidArgument, "Outputs.Indexes is %v; expected nil, or all parity shards in order", b.Outputs.Indexes)
		}
		b.Outputs.Indexes = parityIndexes
	}
	if len(b.Inputs.Indexes) == 0 {
		return newError(codes.InvalidArgument, "Inputs.Indexes is empty; expected at least 1 shard index")
	}
	return cmp.Or(b.Inputs.resolve("Inputs", b), b.Outputs.resolve("Outputs", b))
}

func (s *StridedShards) resolve(name string, batch *StridedBatch) error {
	if s.Positions == nil {
		s.Positions = makeSequence(0, len(s.Indexes))
	}
	if len(s.Positions) != len(s.Indexes) {
		return newError(codes.InvalidArgument, "%s.Positions has %d entries; expected %d", name, len(s.Positions), len(s.Indexes))
	}
	// A negative value becomes too large.
	stripeOverflow, stripeOffset := bits.Mul(uint(batch.StripeCount-1), uint(s.StripeStride))
	size := uint(len(s.Memory))
	for _, position := range s.Positions {
		shardOverflow, shardOffset := bits.Mul(uint(position), uint(s.ShardStride))
		if stripeOverflow|shardOverflow != 0 || stripeOffset > size || shardOffset > size-stripeOffset ||
			uint(batch.ShardBytes) > size-stripeOffset-shardOffset {
			return newError(codes.InvalidArgument, "position %d of stripe %d, with ShardStride=%d and StripeStride=%d, is outside the %d bytes of %s.Memory",
				position, batch.StripeCount-1, s.ShardStride, s.StripeStride, size, name)
		}
	}
	return nil
}

// iterate yields the shards of stripes first to end-1, stripe after stripe.
func (s *StridedShards) iterate(first, end, shardBytes int) iter.Seq[Shard] {
	return func(yield func(Shard) bool) {
		for number := first; number < end; number++ {
			for i, position := range s.Positions {
				if !yield(Shard{s.Indexes[i], s.Memory[position*s.ShardStride+number*s.StripeStride:][:shardBytes]}) {
					return
				}
			}
		}
	}
}

// locate returns the layout from stripe first onward, or nil if the shards are not in place.
func (s *StridedShards) locate(buffers bufferList, first int, isOutput bool) (*pb.StridedLayout, *region) {
	buffer, offset := buffers.findInPlace(s.Memory, isOutput)
	if buffer == nil {
		return nil, nil
	}
	return &pb.StridedLayout{
		Region: buffer.token, Base: uint64(offset + first*s.StripeStride),
		ShardStride: uint64(s.ShardStride), StripeStride: uint64(s.StripeStride),
		Positions: convertAll(s.Positions, func(position int) uint64 { return uint64(position) }),
	}, buffer
}

// stridedCall is the state of one strided operation, which may take many RPCs.
type stridedCall struct {
	StridedBatch
	client    *Client
	operation pb.CodeStridedRequest_Operation
	code      *pb.Code
	// The stripes before this one are done.
	nextStripe          int
	inconsistentStripes []int
}

func (c *Client) runStrided(ctx context.Context, operation pb.CodeStridedRequest_Operation, code Code, batch StridedBatch) ([]int, error) {
	buffers := c.buffers.list()
	if err := cmp.Or(batch.resolve(operation, code), buffers.checkValid(batch.Inputs.Memory), buffers.checkValid(batch.Outputs.Memory)); err != nil {
		return nil, err
	}
	call := &stridedCall{StridedBatch: batch, client: c, operation: operation, code: code.toProto()}
	if err := call.runInPlace(ctx); err != nil {
		return nil, err
	}
	if err := call.runCopied(ctx); err != nil {
		return nil, err
	}
	return call.inconsistentStripes, nil
}

func (s *stridedCall) newRequest(stripeCount int) *pb.CodeStridedRequest {
	request := &pb.CodeStridedRequest{
		Code: s.code, Operation: s.operation, StripeCount: uint32(stripeCount), ShardBytes: uint64(s.ShardBytes),
		Given: convertAll(s.Inputs.Indexes, toUint32),
	}
	if s.operation == reconstructOperation {
		request.Wanted = convertAll(s.Outputs.Indexes, toUint32)
	}
	return request
}

func (s *stridedCall) advance(stripeCount int, inconsistentStripes []uint32) {
	for _, number := range inconsistentStripes {
		s.inconsistentStripes = append(s.inconsistentStripes, s.nextStripe+int(number))
	}
	s.nextStripe += stripeCount
}

// runInPlace runs stripes for as long as the daemon can access their memory.
func (s *stridedCall) runInPlace(ctx context.Context) error {
	// The daemon checks overlap only within one RPC.
	if s.StripeCount > maxStridedStripes {
		if err := s.checkOverlap(); err != nil {
			return err
		}
	}
	for isInPlace := true; isInPlace && s.nextStripe < s.StripeCount; {
		err := s.client.retry(ctx, func() (*Error, bool) {
			request, buffers := s.newRequest(min(s.StripeCount-s.nextStripe, maxStridedStripes)), s.client.buffers.list()
			var input, output *region
			request.Inputs, input = s.Inputs.locate(buffers, s.nextStripe, false)
			regions := regionUse{all: []*region{input}}
			if s.operation != verifyOperation {
				request.Outputs, output = s.Outputs.locate(buffers, s.nextStripe, true)
				regions = regionUse{all: []*region{input, output}, written: []*region{output}}
			}
			if isInPlace = !slices.Contains(regions.all, nil); !isInPlace {
				return nil, false
			}
			response, failure := invokeOnce(ctx, s.client, s.client.coder.CodeStrided, request)
			if failure != nil {
				return failure, regions.recordFailure(failure)
			}
			s.advance(int(request.StripeCount), response.InconsistentStripes)
			return nil, true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stridedCall) checkOverlap() error {
	if s.operation == verifyOperation {
		return nil
	}
	var overlap overlapChecker
	for shard := range s.Inputs.iterate(0, s.StripeCount, s.ShardBytes) {
		overlap.add(shard.Data, false)
	}
	for shard := range s.Outputs.iterate(0, s.StripeCount, s.ShardBytes) {
		overlap.add(shard.Data, true)
	}
	return overlap.check()
}

// runCopied runs the remaining stripes as packed messages, or one by one if they are large.
func (s *stridedCall) runCopied(ctx context.Context) (err error) {
	if s.nextStripe < s.StripeCount {
		err = s.checkOverlap()
	}
	maxStripeCount := messageTileBytes / s.ShardBytes / (len(s.Inputs.Indexes) + len(s.Outputs.Indexes))
	for err == nil && s.nextStripe < s.StripeCount {
		if maxStripeCount > 1 {
			err = s.runPacked(ctx, min(s.StripeCount-s.nextStripe, maxStripeCount, maxStridedStripes))
			continue
		}
		single := &stripe{
			operation: s.operation, code: s.code,
			inputs:  slices.Collect(s.Inputs.iterate(s.nextStripe, s.nextStripe+1, s.ShardBytes)),
			outputs: slices.Collect(s.Outputs.iterate(s.nextStripe, s.nextStripe+1, s.ShardBytes)),
		}
		if err = s.client.runStripe(ctx, single); single.isInconsistent.Load() {
			s.inconsistentStripes = append(s.inconsistentStripes, s.nextStripe)
		}
		s.nextStripe++
	}
	return err
}

func (s *stridedCall) runPacked(ctx context.Context, stripeCount int) error {
	first, end := s.nextStripe, s.nextStripe+stripeCount
	packed := make([]byte, 0, stripeCount*len(s.Inputs.Indexes)*s.ShardBytes)
	for shard := range s.Inputs.iterate(first, end, s.ShardBytes) {
		packed = append(packed, shard.Data...)
	}
	request := s.newRequest(stripeCount)
	request.Packed = newShardMessage(Shard{Data: packed})
	return s.client.retry(ctx, func() (*Error, bool) {
		response, failure := invokeOnce(ctx, s.client, s.client.coder.CodeStrided, request)
		if failure == nil && s.operation != verifyOperation {
			failure = checkShardMessage(response.Packed, int(response.Packed.GetIndex()), stripeCount*len(s.Outputs.Indexes)*s.ShardBytes)
		}
		if failure != nil {
			return failure, true
		}
		outputs := response.Packed.GetData()
		for shard := range s.Outputs.iterate(first, end, s.ShardBytes) {
			outputs = outputs[copy(shard.Data, outputs):]
		}
		s.advance(stripeCount, response.InconsistentStripes)
		return nil, true
	})
}
