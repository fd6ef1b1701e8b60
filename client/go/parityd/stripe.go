package parityd

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	pb "parityd.example/parityd.git/client/go/paritydv1"
)

const (
	encodeOperation      = pb.CodeStridedRequest_OPERATION_ENCODE
	reconstructOperation = pb.CodeStridedRequest_OPERATION_RECONSTRUCT
	verifyOperation      = pb.CodeStridedRequest_OPERATION_VERIFY
	updateOperation      = pb.CodeStridedRequest_OPERATION_UPDATE

	tileMultiple        = 64
	messageTileBytes    = 4 << 20
	maxMessagesInFlight = 4
	minPooledBytes      = 128 << 10
	pooledTileBytes     = 8 << 20
	minPooledTileWidth  = 2 << 10 // Below this, the cost of each shard exceeds that of its bytes.
	maxPooledInFlight   = 16
)

// stripe is one operation on one stripe.
type stripe struct {
	operation       pb.CodeStridedRequest_Operation
	code            *pb.Code
	inputs, outputs []Shard

	shardBytes     int // Set by validate.
	isInconsistent atomic.Bool
}

func newEncodeStripe(code Code, data, parity [][]byte) *stripe {
	return &stripe{operation: encodeOperation, code: code.toProto(), inputs: Enumerate(data, 0), outputs: Enumerate(parity, code.DataShards)}
}

func (s *stripe) getShardCount() int { return len(s.inputs) + len(s.outputs) }

// getShard indexes the inputs and then the outputs.
func (s *stripe) getShard(i int) (shard Shard, isOutput bool) {
	if i < len(s.inputs) {
		return s.inputs[i], false
	}
	return s.outputs[i-len(s.inputs)], true
}

func (s *stripe) listOutputIndexes() []uint32 {
	return convertAll(s.outputs, func(shard Shard) uint32 { return toUint32(shard.Index) })
}

// validate checks what the daemon cannot see in a tile.
func (s *stripe) validate() error {
	if len(s.inputs) == 0 {
		return newError(codes.InvalidArgument, "there are no input shards; expected at least 1")
	}
	if s.operation == encodeOperation || s.operation == updateOperation {
		if err := checkParityCount(len(s.outputs), s.code); err != nil {
			return err
		}
	}
	s.shardBytes = len(s.inputs[0].Data)
	return s.checkShards(s.shardBytes)
}

// checkShards checks the size of each shard, and that no output overlaps another shard.
func (s *stripe) checkShards(shardBytes int) error {
	for i := range s.getShardCount() {
		if shard, _ := s.getShard(i); len(shard.Data) != shardBytes {
			return newError(codes.InvalidArgument, "shard %d has %d bytes; expected %d, as in the first input", shard.Index, len(shard.Data), shardBytes)
		}
	}
	var overlap overlapChecker
	s.addRanges(&overlap)
	return overlap.check()
}

func (s *stripe) addRanges(overlap *overlapChecker) {
	for i := range s.getShardCount() {
		shard, isOutput := s.getShard(i)
		overlap.add(shard.Data, isOutput)
	}
}

func checkParityCount(count int, code *pb.Code) error {
	if toUint32(count) != code.ParityShards {
		return newError(codes.InvalidArgument, "there are %d parity shards; expected ParityShards=%d", count, code.ParityShards)
	}
	return nil
}

// runStripe cuts a stripe into column tiles and runs each as an RPC. Nothing in this process
// accesses the shards after it returns.
func (c *Client) runStripe(ctx context.Context, s *stripe) error {
	if err := s.validate(); err != nil {
		return err
	}
	copyCount, err := c.countShardsToCopy(s)
	switch {
	case err != nil:
		return err
	case copyCount == 0 || s.shardBytes == 0:
		return c.runUnpooledTile(ctx, s, 0, s.shardBytes)
	case copyCount*s.shardBytes < minPooledBytes || c.pool.maxBytes == 0 || c.socketPath.Load() == nil:
		return c.runMessageTiles(ctx, s, 0, s.shardBytes)
	}
	maxWidth := min(max(pooledTileBytes/copyCount, minPooledTileWidth), c.pool.maxBytes/4/copyCount)
	return forEachTile(ctx, 0, s.shardBytes, maxWidth, maxPooledInFlight, func(ctx context.Context, start, end int) error {
		return c.runPooledTile(ctx, s, start, end)
	})
}

// countShardsToCopy counts the shards that the daemon cannot access in place.
func (c *Client) countShardsToCopy(s *stripe) (count int, err error) {
	buffers := c.buffers.list()
	for i := range s.getShardCount() {
		shard, isOutput := s.getShard(i)
		if err := buffers.checkValid(shard.Data); err != nil {
			return 0, err
		}
		if buffer, _ := buffers.findInPlace(shard.Data, isOutput); buffer == nil {
			count++
		}
	}
	return count, nil
}

func roundUp(value, multiple int) int { return (value + multiple - 1) / multiple * multiple }

// forEachTile divides the columns from start to end evenly, and runs the tiles concurrently.
func forEachTile(ctx context.Context, start, end, maxWidth, maxInFlight int, run func(ctx context.Context, start, end int) error) error {
	maxWidth = max(maxWidth/tileMultiple, 1) * tileMultiple
	if end-start <= maxWidth {
		return run(ctx, start, end)
	}
	tileCount := roundUp(end-start, maxWidth) / maxWidth
	width := roundUp(roundUp(end-start, tileCount)/tileCount, tileMultiple)
	// A failure does not cancel the tiles in flight: that would cost their regions.
	var group errgroup.Group
	var hasFailed atomic.Bool
	group.SetLimit(maxInFlight)
	for offset := start; offset < end && !hasFailed.Load(); offset += width {
		group.Go(func() error {
			err := run(ctx, offset, min(offset+width, end))
			if err != nil {
				hasFailed.Store(true)
			}
			return err
		})
	}
	return group.Wait()
}

func (c *Client) runMessageTiles(ctx context.Context, s *stripe, start, end int) error {
	return forEachTile(ctx, start, end, messageTileBytes/s.getShardCount(), maxMessagesInFlight, func(ctx context.Context, start, end int) error {
		return c.runUnpooledTile(ctx, s, start, end)
	})
}

func (c *Client) runUnpooledTile(ctx context.Context, s *stripe, start, end int) error {
	var isTooLarge bool
	err := c.retry(ctx, func() (*Error, bool) {
		// A large tile that was to run in place must be divided if its buffers have lost their regions.
		layout := c.layOutTile(s, start, end)
		isTooLarge = layout.copyCount > 0 && end-start > max(messageTileBytes/s.getShardCount(), tileMultiple)
		if isTooLarge {
			return nil, false
		}
		return c.sendTile(ctx, layout.buildTile(nil))
	})
	if isTooLarge {
		return c.runMessageTiles(ctx, s, start, end)
	}
	return err
}

func (c *Client) runPooledTile(ctx context.Context, s *stripe, start, end int) error {
	var hasNoRegion bool
	err := c.retry(ctx, func() (*Error, bool) {
		layout := c.layOutTile(s, start, end)
		staging := c.pool.acquire(ctx, layout.getStagingBytes())
		if hasNoRegion = staging == nil; hasNoRegion {
			return nil, false
		}
		defer c.pool.release(staging)
		return c.sendTile(ctx, layout.buildTile(staging))
	})
	if hasNoRegion {
		return c.runMessageTiles(ctx, s, start, end)
	}
	return err
}

// shardsResponse is the response of any operation that has outputs.
type shardsResponse interface {
	GetShards() []*pb.Shard
	GetSharedCrc32C() []uint32
}

func (c *Client) sendTile(ctx context.Context, t *tile) (failure *Error, isRepeatable bool) {
	var response shardsResponse
	switch s := t.stripe; s.operation {
	case encodeOperation:
		response, failure = invokeOnce(ctx, c, c.coder.Encode, t.toEncodeRequest())
	case reconstructOperation:
		response, failure = invokeOnce(ctx, c, c.coder.Reconstruct, t.toReconstructRequest())
	case updateOperation:
		response, failure = invokeOnce(ctx, c, c.coder.Update, &pb.UpdateRequest{Code: s.code, Shards: t.messages, SharedMemory: t.memory})
	case verifyOperation:
		var verdict *pb.VerifyResponse
		verdict, failure = invokeOnce(ctx, c, c.coder.Verify, &pb.VerifyRequest{Code: s.code, Shards: t.messages, SharedMemory: t.memory})
		if failure == nil {
			s.isInconsistent.CompareAndSwap(false, !verdict.Consistent)
			return nil, true
		}
	}
	if failure != nil {
		return failure, t.regions.recordFailure(failure)
	}
	return t.readResponse(response), true
}

func sliceColumns(shards []Shard, start, end int) []Shard {
	shards = slices.Clone(shards)
	for i := range shards {
		shards[i].Data = shards[i].Data[start:end]
	}
	return shards
}
