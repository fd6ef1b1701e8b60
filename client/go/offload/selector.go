package offload

import (
	"math"
	"math/bits"
	"sync"
	"time"
)

const (
	// The share of a class's time that may be lost on measuring the slower path.
	probeBudget = 0.01
	// The daemon must take at most this share of the local time.
	maxDaemonTimeRatio = 0.9
	// The weight of a new sample in a moving average.
	sampleWeight = 0.25
	// The first call on either path may pay for tables, plans or memory, so the best of two counts.
	warmUpCallCount = 2

	// The assumed cost of the first probe, which allocates shared memory. It decides only when that
	// probe is made.
	coldCallSeconds        = 1e-3
	coldCallSecondsPerByte = 1e-9
	maxColdCallBytes       = 256 << 20
)

type operation uint8

const (
	encodeOperation operation = iota
	verifyOperation
	reconstructOperation
)

type call struct {
	operation                           operation
	shardBytes, inputCount, outputCount int
}

// callClass groups the calls of one code whose time per byte is similar.
type callClass struct {
	operation                          operation
	sizeClass, inputClass, outputClass uint8
}

func (c call) getClass() callClass {
	return callClass{c.operation, getSizeClass(c.shardBytes), getSizeClass(c.inputCount), getSizeClass(c.outputCount)}
}

// getSizeClass returns two classes for each power of two.
func getSizeClass(size int) uint8 {
	shift := max(bits.Len(uint(size))-2, 0)
	return uint8(2*shift + size>>shift)
}

func (c call) getStripeBytes() float64 {
	return float64(c.shardBytes) * float64(c.inputCount+c.outputCount)
}

func toDuration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// getSetupTimeout returns the time allowed for obtaining and filling shared memory.
func getSetupTimeout(size float64) time.Duration {
	return 100*time.Millisecond + toDuration(4*coldCallSecondsPerByte*size)
}

type route struct {
	usesDaemon bool
	// The call measures the path that is not preferred.
	isProbe bool
	timeout time.Duration
}

// selector chooses the faster path for one class of calls.
//
// Calls on the preferred path earn credit in proportion to their time. A probe of the other path
// starts once the credit covers what the last probe lost, and every loss is deducted. So probes and
// failures cost about probeBudget of the time, however slow the other path is.
type selector struct {
	mutex         sync.Mutex
	prefersDaemon bool
	// In seconds per shard byte.
	localCost, daemonCost float64
	localCallCount        int

	// In seconds.
	credit, lastProbeLoss float64
	// The seconds that the daemon has saved while it was preferred.
	savings float64
	// The calls of the current probe that have not started, and that have not ended.
	unstartedProbeCalls, unfinishedProbeCalls int
	probeCost                                 float64
}

func (s *selector) isDaemonPreferred() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.prefersDaemon
}

func (s *selector) chooseRoute(c call, isDaemonUsable bool) route {
	if !isDaemonUsable {
		return route{}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.localCallCount < warmUpCallCount {
		return route{}
	}
	localSeconds, expectedLoss := s.localCost*float64(c.shardBytes), s.lastProbeLoss
	if expectedLoss == 0 {
		expectedLoss = max(coldCallSeconds+coldCallSecondsPerByte*min(c.getStripeBytes(), maxColdCallBytes)-warmUpCallCount*localSeconds, 0)
	}
	if s.unfinishedProbeCalls == 0 && s.credit >= expectedLoss {
		callCount := warmUpCallCount
		if s.prefersDaemon {
			callCount = 1
		}
		s.unstartedProbeCalls, s.unfinishedProbeCalls = callCount, callCount
		// Credit that was saved during an outage must not pay for many probes in a row.
		s.credit, s.lastProbeLoss, s.probeCost = expectedLoss, 0, math.Inf(1)
	}
	isProbe := s.unstartedProbeCalls > 0
	if isProbe {
		s.unstartedProbeCalls--
	}
	return route{s.prefersDaemon != isProbe, isProbe, getSetupTimeout(c.getStripeBytes()) + toDuration(2*localSeconds)}
}

func (s *selector) recordTime(c call, r route, elapsed time.Duration) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	seconds, shardBytes := elapsed.Seconds(), float64(c.shardBytes)
	cost := seconds / shardBytes
	switch {
	case r.isProbe:
		// A failure has ended the probe if the counts or the paths do not match.
		if s.unfinishedProbeCalls > s.unstartedProbeCalls && r.usesDaemon != s.prefersDaemon {
			s.recordProbeCall(cost, shardBytes)
		}
	case r.usesDaemon:
		s.daemonCost += sampleWeight * (cost - s.daemonCost)
		s.credit += probeBudget*seconds - max(seconds-s.localCost*shardBytes, 0)
		s.savings += max(s.localCost*shardBytes-seconds, 0)
		if s.prefersDaemon && s.daemonCost > s.localCost {
			s.preferLocal()
		}
	default:
		// Noise only lengthens a call, and an overestimate here would favor a slower daemon.
		if s.localCallCount == 0 {
			s.localCost = cost
		}
		s.localCost = min(cost, s.localCost+sampleWeight*(cost-s.localCost))
		s.localCallCount = min(s.localCallCount+1, warmUpCallCount)
		s.credit += probeBudget * seconds
	}
}

func (s *selector) recordProbeCall(cost, shardBytes float64) {
	preferredCost, probedCost := s.localCost, &s.daemonCost
	if s.prefersDaemon {
		preferredCost, probedCost = s.daemonCost, &s.localCost
	}
	// The minimum keeps probes rare when both paths take the same time.
	loss := max(cost-preferredCost, min(cost, preferredCost)/2) * shardBytes
	s.credit -= loss
	s.lastProbeLoss += loss
	s.probeCost = min(s.probeCost, cost)
	if s.unfinishedProbeCalls--; s.unfinishedProbeCalls > 0 {
		return
	}
	*probedCost = s.probeCost
	if isDaemonFaster := s.daemonCost < maxDaemonTimeRatio*s.localCost; isDaemonFaster != s.prefersDaemon {
		s.prefersDaemon = isDaemonFaster
		s.credit = min(s.credit, 0)
		s.lastProbeLoss = max(s.localCost, s.daemonCost) * shardBytes
	}
}

// recordFailure receives the time that a failed daemon call wasted.
func (s *selector) recordFailure(elapsed time.Duration) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	// A daemon that has saved more time than it wasted stays preferred, for a few failures.
	if s.savings = s.savings/2 - elapsed.Seconds(); s.savings > 0 && s.unfinishedProbeCalls == 0 {
		return
	}
	s.credit -= elapsed.Seconds()
	s.preferLocal()
	s.lastProbeLoss = max(s.lastProbeLoss, elapsed.Seconds())
}

func (s *selector) preferLocal() {
	s.prefersDaemon, s.savings, s.unstartedProbeCalls, s.unfinishedProbeCalls = false, 0, 0, 0
}
