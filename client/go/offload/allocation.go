package offload

import (
	"cmp"
	"context"
	"time"
)

const (
	shardAlignment       = 64
	minSharedStripeBytes = 1 << 20
	maxTotalSharedBytes  = 1 << 30

	// Shared allocations are slow, so they may take only this long, plus a share of the uptime.
	initialAllocationBudget = 250 * time.Millisecond
	allocationBudgetDivisor = 100
	firstCheckWait          = 100 * time.Millisecond
)

// AllocAligned returns shards that the daemon can read in place, or ordinary memory where that
// would not help. The garbage collector frees either.
func (e *encoder) AllocAligned(shardBytes int) [][]byte {
	memory, stride := e.allocateShared(shardBytes)
	if memory == nil {
		return e.localEncoder.AllocAligned(shardBytes)
	}
	shards := make([][]byte, e.TotalShards())
	for i := range shards {
		shards[i] = memory[i*stride:][:shardBytes:stride]
	}
	return shards
}

func (e *encoder) allocateShared(shardBytes int) (memory []byte, stride int) {
	if shardBytes < e.minShardBytes || shardBytes > maxTotalSharedBytes/e.TotalShards() {
		return nil, 0
	}
	stride = (shardBytes + shardAlignment - 1) / shardAlignment * shardAlignment
	size, o := stride*e.TotalShards(), e.offloader
	if size < minSharedStripeBytes || size > maxTotalSharedBytes-o.client.GetSharedBytes() {
		return nil, 0
	}
	p, startTime := e.getProfile(), time.Now()
	budget := initialAllocationBudget + startTime.Sub(o.startTime)/allocationBudgetDivisor
	if !o.options.AlwaysOffload && (time.Duration(o.allocationNanoseconds.Load()) > budget || p.runsOnlyLocally()) {
		return nil, 0
	}
	defer func() { o.allocationNanoseconds.Add(int64(time.Since(startTime))) }()
	p.breaker.waitForFirstCheck(cmp.Or(o.options.Timeout, firstCheckWait))
	if p.breaker.getCode() == nil {
		return nil, 0
	}
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(o.options.Timeout, getSetupTimeout(float64(size))))
	defer cancel()
	memory, _ = o.client.AllocSharedInput(ctx, size) // It fails over TCP, or if the daemon is full.
	return memory, stride
}
