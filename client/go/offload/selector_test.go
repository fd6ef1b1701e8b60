package offload

import (
	"math/rand/v2"
	"testing"
	"time"
)

var simulatedCall = call{operation: encodeOperation, shardBytes: 1 << 20, inputCount: 10, outputCount: 4}

const (
	simulatedLocalTime = time.Millisecond
	hangs              = -1
)

// simulate returns the time of callCount calls, relative to running all of them locally. A daemon
// call takes daemonTimeRatio times as long as a local one, and either varies by 10%.
func simulate(s *selector, callCount int, daemonTimeRatio float64) float64 {
	random := rand.New(rand.NewPCG(1, 1))
	var total time.Duration
	for range callCount {
		route := s.chooseRoute(simulatedCall, true)
		elapsed := time.Duration(float64(simulatedLocalTime) * (0.9 + 0.2*random.Float64()))
		if route.usesDaemon && daemonTimeRatio == hangs {
			s.recordFailure(route.timeout)
			total += route.timeout + elapsed
			continue
		}
		if route.usesDaemon {
			elapsed = time.Duration(float64(elapsed) * daemonTimeRatio)
		}
		s.recordTime(simulatedCall, route, elapsed)
		total += elapsed
	}
	return float64(total) / float64(time.Duration(callCount)*simulatedLocalTime)
}

func TestSelectorIsWithin5PercentOfTheFasterPath(t *testing.T) {
	for _, ratio := range []float64{0.02, 0.5, 0.8, 1, 1.1, 2, 10, 100, hangs} {
		s, expected := &selector{}, 1.05
		if ratio > 0 && ratio < 1 {
			expected *= ratio
			simulate(s, 3000, ratio)
		}
		if actual := simulate(s, 100_000, ratio); actual > expected {
			t.Errorf("relative time is %.3f with daemonTimeRatio=%v; expected at most %.3f", actual, ratio, expected)
		}
	}
}

func TestSelectorFollowsAChangingDaemon(t *testing.T) {
	s := &selector{}
	for _, ratio := range []float64{0.2, 5, 0.2, hangs, 0.2} {
		isFaster := ratio > 0 && ratio < 1
		if actual := simulate(s, 100_000, ratio); actual > 1.05 || s.isDaemonPreferred() != isFaster {
			t.Errorf("relative time is %.3f and prefersDaemon=%v with daemonTimeRatio=%v", actual, s.prefersDaemon, ratio)
		}
	}
}

func TestSelectorKeepsAFasterDaemonAfterOneTimeout(t *testing.T) {
	s := &selector{}
	simulate(s, 5000, 0.2)
	s.recordFailure(time.Second)
	if !s.isDaemonPreferred() {
		t.Error("prefersDaemon is false; expected true")
	}
}
