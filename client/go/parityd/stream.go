package parityd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	pb "parityd.example/parityd.git/client/go/paritydv1"
)

// EncodeStream reads shardBytes from each of the k data readers, and writes as many to each of the
// m parity writers, in bounded memory. It is not retried, and ctx cannot interrupt a Read or Write.
func (c *Client) EncodeStream(ctx context.Context, code Code, shardBytes int64, data []io.Reader, parity []io.Writer) error {
	codeProto := code.toProto()
	if err := checkParityCount(len(parity), codeProto); err != nil {
		return err
	}
	outputs := map[int]io.Writer{}
	for i, writer := range parity {
		outputs[code.DataShards+i] = writer
	}
	return runStream(ctx, c, c.coder.EncodeStream, shardBytes, maps.Collect(slices.All(data)), outputs,
		func(shards []*pb.Shard) *pb.EncodeStreamRequest {
			return &pb.EncodeStreamRequest{ShardBytes: uint64(shardBytes), Tile: &pb.EncodeRequest{Code: codeProto, Shards: shards}}
		},
		func(response *pb.EncodeStreamResponse) []*pb.Shard { return response.Tile.GetShards() })
}

// ReconstructStream is to Reconstruct what EncodeStream is to Encode. The keys are shard indexes.
func (c *Client) ReconstructStream(ctx context.Context, code Code, shardBytes int64, inputs map[int]io.Reader, outputs map[int]io.Writer) error {
	codeProto, outputIndexes := code.toProto(), convertAll(slices.Sorted(maps.Keys(outputs)), toUint32)
	return runStream(ctx, c, c.coder.ReconstructStream, shardBytes, inputs, outputs,
		func(shards []*pb.Shard) *pb.ReconstructStreamRequest {
			return &pb.ReconstructStreamRequest{
				ShardBytes: uint64(shardBytes), Tile: &pb.ReconstructRequest{Code: codeProto, Shards: shards, Wanted: outputIndexes},
			}
		},
		func(response *pb.ReconstructStreamResponse) []*pb.Shard { return response.Tile.GetShards() })
}

func runStream[Request, Response any](
	ctx context.Context, c *Client,
	open func(context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Request, Response], error),
	shardBytes int64, inputs map[int]io.Reader, outputs map[int]io.Writer,
	newRequest func([]*pb.Shard) *Request, getShards func(*Response) []*pb.Shard,
) error {
	if shardBytes < 1 || len(inputs) == 0 {
		return newError(codes.InvalidArgument, "shardBytes is %d and there are %d inputs; expected at least 1", shardBytes, len(inputs))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	stream, err := open(ctx)
	if err != nil {
		return c.translateError(err, nil)
	}
	tileWidth := int64(max(messageTileBytes/(len(inputs)+len(outputs))/tileMultiple, 1) * tileMultiple)
	inputIndexes, outputIndexes := slices.Sorted(maps.Keys(inputs)), slices.Sorted(maps.Keys(outputs))

	senderDone := make(chan struct{})
	group.Go(func() error {
		defer close(senderDone)
		for offset := int64(0); offset < shardBytes; offset += tileWidth {
			messages := make([]*pb.Shard, len(inputs))
			for i, index := range inputIndexes {
				data := make([]byte, min(tileWidth, shardBytes-offset))
				if _, err := io.ReadFull(inputs[index], data); err != nil {
					if err == io.EOF {
						err = io.ErrUnexpectedEOF
					}
					return fmt.Errorf("parityd: cannot read %d bytes of shard %d: %w", shardBytes, index, err)
				}
				messages[i] = newShardMessage(Shard{index, data})
			}
			if stream.Send(newRequest(messages)) != nil {
				break // Recv returns the cause.
			}
		}
		return nil
	})
	group.Go(func() error {
		for offset := int64(0); offset < shardBytes; offset += tileWidth {
			response, err := stream.Recv()
			if err != nil {
				return c.translateStreamError(stream, err)
			}
			messages := getShards(response)
			if len(messages) != len(outputs) {
				return newError(codes.Internal, "the response has %d shards; expected %d", len(messages), len(outputs))
			}
			for i, index := range outputIndexes {
				if failure := checkShardMessage(messages[i], index, int(min(tileWidth, shardBytes-offset))); failure != nil {
					return failure
				}
				if _, err := outputs[index].Write(messages[i].Data); err != nil {
					return fmt.Errorf("parityd: cannot write shard %d: %w", index, err)
				}
			}
		}
		// Closing before the last response could make a busy daemon's gRPC reset the stream.
		<-senderDone
		_ = stream.CloseSend() // It always returns nil.
		return waitForStreamEnd(c, stream)
	})
	return group.Wait()
}

// waitForStreamEnd returns the final status of a stream that should have no more responses.
func waitForStreamEnd[Request, Response any](c *Client, stream grpc.BidiStreamingClient[Request, Response]) error {
	_, err := stream.Recv()
	switch err {
	case io.EOF:
		return nil
	case nil:
		return newError(codes.Internal, "the stream has an extra response; expected its end")
	}
	return c.translateStreamError(stream, err)
}

// translateStreamError converts the error of a Recv that should have returned a response.
func (c *Client) translateStreamError(stream grpc.ClientStream, err error) *Error {
	if errors.Is(err, io.EOF) {
		return newError(codes.Internal, "the stream ended early; expected another response")
	}
	return c.translateError(err, stream.Trailer())
}
