package offload

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/klauspost/reedsolomon"

	"parityd.example/parityd.git/client/go/parityd"
)

// A call below either size takes a few microseconds locally. No RPC is that fast, and even timing
// the call would slow it measurably.
const (
	minStripeBytes  = 64 << 10
	minMultiplyAdds = 1 << 21
)

type localEncoder interface {
	reedsolomon.Encoder
	reedsolomon.Extensions
}

// encoder leaves every invalid call to the local encoder, so the errors are reedsolomon's own.
type encoder struct {
	localEncoder
	offloader     *Offloader
	minShardBytes int
	isLeopard     bool
	getProfile    func() *profile
}

func newEncoder(o *Offloader, local reedsolomon.Encoder) reedsolomon.Encoder {
	e := &encoder{localEncoder: local.(localEncoder), offloader: o, minShardBytes: 1}
	if e.ParityShards() == 0 {
		return local
	}
	// Options are opaque, so the backend is identified by its behavior. Cheetah has no daemon code.
	e.isLeopard = errors.Is(local.EncodeIdx(nil, 0, nil), reedsolomon.ErrNotSupported)
	if !e.isLeopard && e.ShardSizeMultiple() != 1 {
		return local
	}
	if !o.options.AlwaysOffload {
		e.minShardBytes = max(minStripeBytes/e.TotalShards(), minMultiplyAdds/e.DataShards()/e.ParityShards(), 1)
	}
	e.getProfile = sync.OnceValue(func() *profile { return o.getProfile(e) })
	return e
}

// getShardBytes returns the size of the first shard that is present.
func getShardBytes(shards [][]byte) int {
	for _, shard := range shards {
		if len(shard) != 0 {
			return len(shard)
		}
	}
	return 0
}

// countPresent returns the number of shards that are present, or 0 if the stripe is invalid.
func (e *encoder) countPresent(shards [][]byte, shardBytes int) (count int) {
	if len(shards) != e.TotalShards() || shardBytes%e.ShardSizeMultiple() != 0 {
		return 0
	}
	for _, shard := range shards {
		if len(shard) == shardBytes {
			count++
		} else if len(shard) != 0 {
			return 0
		}
	}
	return count
}

func (e *encoder) Encode(shards [][]byte) error {
	if shardBytes := getShardBytes(shards); shardBytes < e.minShardBytes || e.countPresent(shards, shardBytes) != e.TotalShards() {
		return e.localEncoder.Encode(shards)
	}
	return e.run(call{
		operation: encodeOperation, shardBytes: len(shards[0]), inputCount: e.DataShards(), outputCount: e.ParityShards(),
	}, func() error {
		return e.localEncoder.Encode(shards)
	}, func(ctx context.Context, code parityd.Code) error {
		return e.offloader.client.Encode(ctx, code, shards[:code.DataShards], shards[code.DataShards:])
	})
}

func (e *encoder) Verify(shards [][]byte) (bool, error) {
	if shardBytes := getShardBytes(shards); shardBytes < e.minShardBytes || e.countPresent(shards, shardBytes) != e.TotalShards() {
		return e.localEncoder.Verify(shards)
	}
	var isConsistent bool
	err := e.run(call{operation: verifyOperation, shardBytes: len(shards[0]), inputCount: len(shards)}, func() (err error) {
		isConsistent, err = e.localEncoder.Verify(shards)
		return err
	}, func(ctx context.Context, code parityd.Code) (err error) {
		isConsistent, err = e.offloader.client.Verify(ctx, code, parityd.Enumerate(shards, 0))
		return err
	})
	return isConsistent, err
}

func (e *encoder) Reconstruct(shards [][]byte) error {
	if getShardBytes(shards) < e.minShardBytes {
		return e.localEncoder.Reconstruct(shards)
	}
	return e.reconstruct(shards, e.TotalShards(), nil, func() error { return e.localEncoder.Reconstruct(shards) })
}

func (e *encoder) ReconstructData(shards [][]byte) error {
	if getShardBytes(shards) < e.minShardBytes {
		return e.localEncoder.ReconstructData(shards)
	}
	return e.reconstruct(shards, e.DataShards(), nil, func() error { return e.localEncoder.ReconstructData(shards) })
}

func (e *encoder) ReconstructSome(shards [][]byte, required []bool) error {
	if getShardBytes(shards) < e.minShardBytes || len(required) != e.DataShards() && len(required) != e.TotalShards() {
		return e.localEncoder.ReconstructSome(shards, required)
	}
	mask := required
	if e.isLeopard {
		mask = nil // Leopard reads only the length of required.
	}
	return e.reconstruct(shards, len(required), mask, func() error { return e.localEncoder.ReconstructSome(shards, required) })
}

// reconstruct computes the missing shards below endIndex; if required is not nil, only those in it.
func (e *encoder) reconstruct(shards [][]byte, endIndex int, required []bool, runLocally func() error) error {
	shardBytes := getShardBytes(shards)
	inputCount, outputCount := e.countPresent(shards, shardBytes), 0
	if inputCount < e.DataShards() {
		return runLocally()
	}
	isOutput := func(i int) bool { return i < endIndex && len(shards[i]) == 0 && (required == nil || required[i]) }
	for i := range endIndex {
		if isOutput(i) {
			outputCount++
		}
	}
	if outputCount == 0 {
		return runLocally()
	}
	// The result must match for inconsistent shards too. The matrix backend reads the first k.
	// Leopard reads all, and the daemon rejects spare shards that contradict the rest.
	if !e.isLeopard {
		inputCount = e.DataShards()
	}
	return e.run(call{reconstructOperation, shardBytes, inputCount, outputCount}, runLocally, func(ctx context.Context, code parityd.Code) error {
		inputs, outputs := make([]parityd.Shard, 0, inputCount), make([]parityd.Shard, 0, outputCount)
		for i, data := range shards {
			if len(data) != 0 && len(inputs) < inputCount {
				inputs = append(inputs, parityd.Shard{Index: i, Data: data})
			} else if isOutput(i) {
				if cap(data) < shardBytes {
					data = reedsolomon.AllocAligned(1, shardBytes)[0]
				}
				outputs = append(outputs, parityd.Shard{Index: i, Data: data[:shardBytes]})
			}
		}
		if err := e.offloader.client.Reconstruct(ctx, code, inputs, outputs); err != nil {
			return err
		}
		for _, output := range outputs {
			shards[output.Index] = output.Data
		}
		return nil
	})
}

// run runs a valid call on the faster path. The daemon never has write access to the caller's
// memory, so after it fails the local encoder can safely write the same outputs.
func (e *encoder) run(c call, runLocally func() error, runOnDaemon func(context.Context, parityd.Code) error) error {
	o, p := e.offloader, e.getProfile()
	if o.options.AlwaysOffload {
		p.breaker.waitForFirstCheck(cmp.Or(o.options.Timeout, checkTimeout))
	}
	code := p.breaker.getCode()
	// With a matrix that is not MDS, the daemon succeeds on some inputs that reedsolomon rejects.
	isDaemonUsable := code != nil && (c.operation != reconstructOperation || code.Matrix == nil)
	selector := p.getSelector(c)
	route := route{usesDaemon: isDaemonUsable, timeout: time.Minute}
	if !o.options.AlwaysOffload {
		route = selector.chooseRoute(c, isDaemonUsable)
	}

	counter, startTime := &o.localCalls, time.Now()
	if route.usesDaemon {
		ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(o.options.Timeout, route.timeout))
		err := runOnDaemon(ctx, *code)
		cancel()
		p.breaker.recordResult(code, err)
		if err == nil {
			selector.recordTime(c, route, time.Since(startTime))
			o.daemonCalls.Add(1)
			return nil
		}
		selector.recordFailure(time.Since(startTime))
		counter = &o.fallbackCalls
	}
	err := runLocally()
	if !route.usesDaemon {
		selector.recordTime(c, route, time.Since(startTime))
	}
	counter.Add(1)
	return err
}
