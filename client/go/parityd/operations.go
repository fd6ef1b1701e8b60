package parityd

import (
	"context"

	pb "parityd.example/parityd.git/client/go/paritydv1"
)

// Encode computes the m parity shards of the k data shards.
func (c *Client) Encode(ctx context.Context, code Code, data, parity [][]byte) error {
	return c.runStripe(ctx, newEncodeStripe(code, data, parity))
}

// Reconstruct computes the outputs, data or parity, from any sufficient inputs. Spare inputs are
// checked against the rest, and a contradiction is DataLoss. Without a spare, a corrupt input
// cannot be detected.
func (c *Client) Reconstruct(ctx context.Context, code Code, inputs, outputs []Shard) error {
	return c.runStripe(ctx, &stripe{operation: reconstructOperation, code: code.toProto(), inputs: inputs, outputs: outputs})
}

// Verify reports whether the shards are consistent. At least one of them must be spare.
func (c *Client) Verify(ctx context.Context, code Code, shards []Shard) (bool, error) {
	s := &stripe{operation: verifyOperation, code: code.toProto(), inputs: shards}
	err := c.runStripe(ctx, s)
	return err == nil && !s.isInconsistent.Load(), err
}

// Update computes what to XOR into each of the m parity shards, given the XOR of the old and new
// bytes of each data shard that changed.
func (c *Client) Update(ctx context.Context, code Code, dataDeltas []Shard, parityDeltas [][]byte) error {
	return c.runStripe(ctx, &stripe{
		operation: updateOperation, code: code.toProto(), inputs: dataDeltas, outputs: Enumerate(parityDeltas, code.DataShards),
	})
}

// LocateResult is the result of Locate.
type LocateResult struct {
	// Corrected holds the corrupt shards with their correct bytes, in order of index.
	Corrected []Shard
	// SpareShards is the number of inputs beyond k.
	SpareShards int
	// The result is certain if at most CertainUpTo shards were corrupt.
	CertainUpTo int
}

// Locate finds and corrects up to (s-1)/2 corrupt shards among k+s, or s/2 with useEverySpare.
// It is one RPC, so shards outside shared buffers may total at most 64 MiB.
func (c *Client) Locate(ctx context.Context, code Code, shards []Shard, useEverySpare bool) (*LocateResult, error) {
	var result *LocateResult
	s := &stripe{inputs: shards}
	if err := s.validate(); err != nil {
		return nil, err
	}
	if _, err := c.countShardsToCopy(s); err != nil {
		return nil, err
	}
	err := c.retry(ctx, func() (*Error, bool) {
		t := c.newUnpooledTile(s, 0, s.shardBytes)
		if t.memory != nil { // The corrected shards have CRCs only if an input has one.
			t.messages[0].Crc32C = new(computeCRC(shards[0].Data))
		}
		response, failure := invokeOnce(ctx, c, c.coder.Locate,
			&pb.LocateRequest{Code: code.toProto(), Shards: t.messages, SharedMemory: t.memory, UseEverySpare: useEverySpare})
		if failure != nil {
			return failure, t.regions.recordFailure(failure)
		}
		result = &LocateResult{SpareShards: int(response.SpareShards), CertainUpTo: int(response.CertainUpTo)}
		for _, message := range response.Shards {
			shard := Shard{int(message.GetIndex()), message.Data}
			if failure := checkShardMessage(message, shard.Index, s.shardBytes); failure != nil {
				return failure, true
			}
			result.Corrected = append(result.Corrected, shard)
		}
		return nil, true
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

// ChooseShards returns the indexes to read in order to reconstruct outputIndexes. available lists
// the shards that can be read, the cheapest first.
func (c *Client) ChooseShards(ctx context.Context, code Code, available, outputIndexes []int) ([]int, error) {
	response, err := callUnary(ctx, c, c.coder.ChooseShards, &pb.ChooseShardsRequest{
		Code: code.toProto(), Available: convertAll(available, toUint32), Wanted: convertAll(outputIndexes, toUint32),
	})
	if err != nil {
		return nil, err
	}
	return convertAll(response.Read, func(index uint32) int { return int(index) }), nil
}
