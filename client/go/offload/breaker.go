package offload

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"parityd.example/parityd.git/client/go/parityd"
)

const (
	checkTimeout  = 5 * time.Second
	minCheckDelay = 100 * time.Millisecond
	maxCheckDelay = 10 * time.Second
)

// breaker is the circuit breaker of one code. It starts open, and opens when the daemon fails.
// Only a background check closes it, so no call waits for a daemon that is known to be down.
type breaker struct {
	offloader *Offloader
	check     func(context.Context) (*parityd.Code, error)
	// Nil while the breaker is open.
	code atomic.Pointer[parityd.Code]
	// The next call that finds the breaker open starts a check.
	isCheckDue   atomic.Bool
	failureCount atomic.Int32

	firstCheckDone chan struct{}
	endFirstCheck  func()
}

func newBreaker(o *Offloader, check func(context.Context) (*parityd.Code, error)) *breaker {
	b := &breaker{offloader: o, check: check, firstCheckDone: make(chan struct{})}
	b.endFirstCheck = sync.OnceFunc(func() { close(b.firstCheckDone) })
	go b.runCheck()
	return b
}

// getCode returns the code to send, or nil if the daemon must not be used. It does not block.
func (b *breaker) getCode() *parityd.Code {
	code := b.code.Load()
	if code == nil && b.isCheckDue.Load() && b.isCheckDue.Swap(false) {
		go b.runCheck()
	}
	return code
}

// waitForFirstCheck blocks for at most timeout, and after one timeout never again.
func (b *breaker) waitForFirstCheck(timeout time.Duration) {
	select {
	case <-b.firstCheckDone:
	case <-time.After(timeout):
		b.endFirstCheck()
	}
}

func (b *breaker) runCheck() {
	defer b.endFirstCheck()
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	code, err := b.check(ctx)
	if err != nil {
		b.offloader.lastError.Store(&err)
		b.scheduleCheck()
		return
	}
	b.code.Store(code)
}

func (b *breaker) scheduleCheck() {
	delay := min(minCheckDelay<<min(b.failureCount.Add(1)-1, 16), maxCheckDelay)
	time.AfterFunc(delay, func() { b.isCheckDue.Store(true) })
}

// recordResult receives the result of a call that used code.
func (b *breaker) recordResult(code *parityd.Code, err error) {
	if err == nil {
		b.failureCount.Store(0)
		return
	}
	b.offloader.lastError.Store(new(err))
	switch status.Code(err) {
	case codes.InvalidArgument, codes.FailedPrecondition, codes.DataLoss, codes.ResourceExhausted:
		return // These concern only the call.
	}
	if b.code.CompareAndSwap(code, nil) {
		b.offloader.breakerTrips.Add(1)
		b.scheduleCheck()
	}
}
