package parityd

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"

	pb "parityd.example/parityd.git/client/go/paritydv1"
)

const progressivePieceBytes = 1 << 20

// ProgressiveEncoder encodes one stripe whose data shards arrive one at a time, in any order. It
// is not safe for concurrent use. After an error, the stripe must be started again.
type ProgressiveEncoder struct {
	client     *Client
	stream     pb.CoderService_EncodeProgressiveClient
	cancel     context.CancelFunc
	code       *pb.Code
	shardBytes int
	err        error
}

// NewProgressiveEncoder starts a stripe. End it with Finish or Close, or by cancelling ctx.
func (c *Client) NewProgressiveEncoder(ctx context.Context, code Code, shardBytes int) (*ProgressiveEncoder, error) {
	if shardBytes < 1 {
		return nil, newError(codes.InvalidArgument, "shardBytes is %d; expected at least 1", shardBytes)
	}
	ctx, cancel := context.WithCancel(ctx)
	e := &ProgressiveEncoder{client: c, cancel: cancel, code: code.toProto(), shardBytes: shardBytes}
	err := c.retry(ctx, func() (failure *Error, _ bool) {
		var err error
		if e.stream, err = c.coder.EncodeProgressive(ctx); err != nil {
			return c.translateError(err, nil), true
		}
		_ = e.stream.Send(&pb.EncodeProgressiveRequest{Code: e.code, ShardBytes: uint64(shardBytes)}) // Recv returns any error.
		if header, _ := e.stream.Header(); len(header["parityd-admitted"]) == 0 {
			return e.receiveFailure(), true
		}
		return nil, true
	})
	if err != nil {
		cancel()
		return nil, err
	}
	return e, nil
}

// receiveFailure returns the status of a stream that has ended before its parity.
func (e *ProgressiveEncoder) receiveFailure() *Error {
	if _, err := e.stream.Recv(); err != nil {
		return e.client.translateStreamError(e.stream, err)
	}
	return newError(codes.Internal, "the stream has a response before all data shards were sent")
}

// Add sends one data shard. data may be reused after it returns.
func (e *ProgressiveEncoder) Add(index int, data []byte) error {
	if e.err == nil && len(data) != e.shardBytes {
		return newError(codes.InvalidArgument, "shard %d has %d bytes; expected shardBytes=%d", index, len(data), e.shardBytes)
	}
	for piece := range slices.Chunk(data, progressivePieceBytes) {
		if e.err == nil && e.stream.Send(&pb.EncodeProgressiveRequest{Shards: []*pb.Shard{newShardMessage(Shard{index, piece})}}) != nil {
			e.err = e.receiveFailure()
		}
	}
	return e.err
}

// Finish receives the m parity shards, once every data shard has been added, and closes e.
func (e *ProgressiveEncoder) Finish(parity [][]byte) error {
	defer e.Close()
	s := &stripe{outputs: Enumerate(parity, int(e.code.DataShards))}
	if err := cmp.Or(e.err, checkParityCount(len(parity), e.code), s.checkShards(e.shardBytes)); err != nil {
		return err
	}
	if _, err := e.client.countShardsToCopy(s); err != nil {
		return err
	}
	_ = e.stream.CloseSend() // It always returns nil.
	for pending := s.outputs; len(pending) > 0; {
		response, err := e.stream.Recv()
		if err != nil {
			return e.client.translateStreamError(e.stream, err)
		}
		for _, piece := range response.Shards {
			if len(pending) == 0 {
				return newError(codes.Internal, "the response has more than %d parity shards", len(parity))
			}
			output := &pending[0]
			if failure := checkShardMessage(piece, output.Index, min(len(piece.Data), len(output.Data))); failure != nil {
				return failure
			}
			if output.Data = output.Data[copy(output.Data, piece.Data):]; len(output.Data) == 0 {
				pending = pending[1:]
			}
		}
	}
	return waitForStreamEnd(e.client, e.stream)
}

// Close abandons the stripe. It may be called more than once, and after Finish.
func (e *ProgressiveEncoder) Close() {
	e.cancel()
	e.err = newError(codes.FailedPrecondition, "the progressive encoder is closed")
}
