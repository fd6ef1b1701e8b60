package parityd

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"

	pb "parityd.example/parityd.git/client/go/paritydv1"
)

const (
	maxBatchStripes = 4096
	maxBatchShards  = 1 << 16
)

// EncodeStripe holds the arguments of one Encode.
type EncodeStripe struct {
	Code         Code
	Data, Parity [][]byte
}

// ReconstructStripe holds the arguments of one Reconstruct.
type ReconstructStripe struct {
	Code            Code
	Inputs, Outputs []Shard
}

// EncodeBatch encodes many small stripes, of any codes and sizes, in few RPCs. It returns one error
// for each stripe, nil where the stripe succeeded; errors.Join combines them.
func (c *Client) EncodeBatch(ctx context.Context, stripes []EncodeStripe) []error {
	return c.runBatch(ctx,
		convertAll(stripes, func(s EncodeStripe) *stripe { return newEncodeStripe(s.Code, s.Data, s.Parity) }),
		func(tiles []*tile) ([]shardsResponse, []*pb.StripeStatus, *Error) {
			response, failure := invokeOnce(ctx, c, c.coder.EncodeBatch,
				&pb.EncodeBatchRequest{Stripes: convertAll(tiles, (*tile).toEncodeRequest)})
			return convertAll(response.GetStripes(), toShardsResponse), response.GetStatuses(), failure
		})
}

// ReconstructBatch is to Reconstruct what EncodeBatch is to Encode.
func (c *Client) ReconstructBatch(ctx context.Context, stripes []ReconstructStripe) []error {
	return c.runBatch(ctx,
		convertAll(stripes, func(s ReconstructStripe) *stripe {
			return &stripe{operation: reconstructOperation, code: s.Code.toProto(), inputs: s.Inputs, outputs: s.Outputs}
		}),
		func(tiles []*tile) ([]shardsResponse, []*pb.StripeStatus, *Error) {
			response, failure := invokeOnce(ctx, c, c.coder.ReconstructBatch,
				&pb.ReconstructBatchRequest{Stripes: convertAll(tiles, (*tile).toReconstructRequest)})
			return convertAll(response.GetStripes(), toShardsResponse), response.GetStatuses(), failure
		})
}

func toShardsResponse[Response shardsResponse](response Response) shardsResponse { return response }

type batchSender func([]*tile) ([]shardsResponse, []*pb.StripeStatus, *Error)

func (c *Client) runBatch(ctx context.Context, stripes []*stripe, send batchSender) []error {
	errs := make([]error, len(stripes))
	var overlap overlapChecker
	for i, s := range stripes {
		if errs[i] = s.validate(); errs[i] == nil {
			s.addRanges(&overlap)
		}
	}
	if err := overlap.check(); err != nil {
		return convertAll(errs, func(error) error { return err })
	}

	var group []int
	var groupBytes, groupShards int
	flush := func() {
		if len(group) > 0 {
			c.runBatchGroup(ctx, stripes, group, errs, send)
		}
		group, groupBytes, groupShards = nil, 0, 0
	}
	for i, s := range stripes {
		size := s.getShardCount()*s.shardBytes + 4*(len(s.code.Matrix)+len(s.code.Exponents))
		if errs[i] == nil && size > messageTileBytes {
			errs[i] = c.runStripe(ctx, s)
		} else if errs[i] == nil {
			if len(group) == maxBatchStripes || groupBytes+size > messageTileBytes || groupShards > maxBatchShards {
				flush()
			}
			group, groupBytes, groupShards = append(group, i), groupBytes+size, groupShards+s.getShardCount()
		}
	}
	flush()
	return errs
}

// runBatchGroup sends the stripes at the indexes in group as one RPC, and stores their errors.
func (c *Client) runBatchGroup(ctx context.Context, stripes []*stripe, group []int, errs []error, send batchSender) {
	group = slices.DeleteFunc(group, func(i int) bool {
		_, errs[i] = c.countShardsToCopy(stripes[i])
		return errs[i] != nil
	})
	var tiles []*tile
	var responses []shardsResponse
	var statuses []*pb.StripeStatus
	err := c.retry(ctx, func() (failure *Error, isRepeatable bool) {
		if len(group) == 0 {
			return nil, false
		}
		tiles = convertAll(group, func(i int) *tile { return c.newUnpooledTile(stripes[i], 0, stripes[i].shardBytes) })
		if responses, statuses, failure = send(tiles); failure == nil && (len(responses) != len(tiles) || len(statuses) != len(tiles)) {
			failure = newError(codes.Unimplemented, "the response has %d stripes and %d statuses; expected %d", len(responses), len(statuses), len(tiles))
		}
		isRepeatable = true
		if failure != nil {
			for _, t := range tiles {
				isRepeatable = t.regions.recordFailure(failure) && isRepeatable
			}
		}
		return failure, isRepeatable
	})
	if err != nil {
		for _, i := range group {
			errs[i] = err
		}
		return
	}

	// All failures are recorded first, since one may invalidate the buffer of another stripe.
	var retryIndexes []int
	for j, i := range group {
		failure := &Error{Code: codes.Code(statuses[j].Code), Message: statuses[j].Message, Reason: statuses[j].Reason, isAnswered: true}
		if failure.Code == codes.OK {
			failure = tiles[j].readResponse(responses[j])
		} else if !tiles[j].regions.recordFailure(failure) {
			errs[i] = failure
			continue
		}
		if failure != nil && c.isTransient(failure) {
			retryIndexes = append(retryIndexes, i)
		} else if failure != nil {
			errs[i] = failure
		}
	}
	for _, i := range retryIndexes {
		errs[i] = c.runStripe(ctx, stripes[i])
	}
}
