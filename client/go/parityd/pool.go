package parityd

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	poolRegionMultiple   = 1 << 20
	poolIdleTimeout      = 10 * time.Second
	allocationRetryDelay = time.Second
)

// regionPool holds the staging regions through which ordinary memory reaches the daemon. A region
// serves one RPC at a time, so an RPC that ends without a response costs only its own.
type regionPool struct {
	maxBytes int
	allocate func(ctx context.Context, size int) (*region, error)

	mutex sync.Mutex
	// The least recently used first.
	idle []idleRegion
	// Of the regions that are idle, in use, or being allocated.
	totalBytes     int
	nextAllocation time.Time
	// Closed when a region is released or an allocation fails. Nil if nobody waits.
	changed   chan struct{}
	idleTimer *time.Timer
	isClosed  bool
}

type idleRegion struct {
	*region
	expiry time.Time
}

func (c *Client) allocatePoolRegion(ctx context.Context, size int) (*region, error) {
	reservation, err := reserveAddresses(size + getAlignment(size))
	if err != nil {
		return nil, err
	}
	memory := alignSlice(reservation, size)
	r, err := c.requestRegion(ctx, size, func(descriptor int) error { return remapShared(memory, descriptor) })
	if err != nil {
		return nil, errors.Join(err, unmap(reservation))
	}
	r.memory, r.reservation = memory, reservation
	return r, nil
}

// acquire returns a region of at least size bytes, and waits if all are in use. It returns nil if
// the pool cannot provide one, or if ctx ends.
func (p *regionPool) acquire(ctx context.Context, size int) *region {
	size = roundUp(max(size, 1), poolRegionMultiple)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for ctx.Err() == nil && size <= p.maxBytes {
		p.evict(func(r idleRegion) bool { return r.isDisconnected.Load() })
		for i, r := range slices.Backward(p.idle) {
			if len(r.memory) >= size {
				p.idle = slices.Delete(p.idle, i, i+1)
				return r.region
			}
		}
		mayAllocate := !time.Now().Before(p.nextAllocation)
		p.evict(func(idleRegion) bool { return !mayAllocate || p.totalBytes+size > p.maxBytes })
		if mayAllocate && p.totalBytes+size <= p.maxBytes {
			if r := p.grow(ctx, size); r != nil {
				return r
			}
		} else if p.totalBytes > 0 {
			p.waitForChange(ctx)
		} else {
			break
		}
	}
	return nil
}

// grow unlocks the mutex while it allocates.
func (p *regionPool) grow(ctx context.Context, size int) *region {
	p.totalBytes += size
	p.mutex.Unlock()
	r, err := p.allocate(ctx, size)
	p.mutex.Lock()
	if err != nil {
		p.totalBytes -= size
		if ctx.Err() == nil {
			p.nextAllocation = time.Now().Add(allocationRetryDelay)
		}
		p.notifyWaiters()
	}
	return r
}

func (p *regionPool) waitForChange(ctx context.Context) {
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	changed := p.changed
	p.mutex.Unlock()
	defer p.mutex.Lock()
	select {
	case <-changed:
	case <-ctx.Done():
	}
}

func (p *regionPool) notifyWaiters() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

func (p *regionPool) release(r *region) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.idle = append(p.idle, idleRegion{r, time.Now().Add(poolIdleTimeout)})
	p.evictExpired()
	p.notifyWaiters()
}

// evictExpired frees the idle regions that will not be used again, and schedules its next run.
func (p *regionPool) evictExpired() {
	now := time.Now()
	p.evict(func(r idleRegion) bool { return p.isClosed || r.isDisconnected.Load() || now.After(r.expiry) })
	if len(p.idle) > 0 && p.idleTimer == nil {
		p.idleTimer = time.AfterFunc(time.Until(p.idle[0].expiry), func() {
			p.mutex.Lock()
			defer p.mutex.Unlock()
			p.idleTimer = nil
			p.evictExpired()
		})
	}
}

func (p *regionPool) evict(shouldEvict func(idleRegion) bool) {
	p.idle = slices.DeleteFunc(p.idle, func(r idleRegion) bool {
		if !shouldEvict(r) {
			return false
		}
		p.totalBytes -= len(r.memory)
		_ = unmap(r.reservation) // It fails only for memory that is not mapped.
		r.disconnect()
		return true
	})
}

func (p *regionPool) close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.isClosed = true
	p.evictExpired()
}
