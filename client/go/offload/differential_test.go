//go:build linux

package offload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/reedsolomon"
	"golang.org/x/sync/errgroup"

	"parityd.example/parityd.git/client/go/internal/testdaemon"
	"parityd.example/parityd.git/client/go/parityd"
	pb "parityd.example/parityd.git/client/go/paritydv1"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTestOffloader(t *testing.T, address string, options Options) *Offloader {
	options.Client = parityd.Options{Address: address}
	offloader, err := NewOffloader(options)
	requireNoError(t, err)
	t.Cleanup(func() { offloader.Close() })
	return offloader
}

// encoderPair is an offload encoder and the reedsolomon encoder that it must match.
type encoderPair struct{ actual, expected localEncoder }

func newEncoderPair(t *testing.T, o *Offloader, k, m int, options ...reedsolomon.Option) encoderPair {
	actual, actualErr := o.New(k, m, options...)
	expected, expectedErr := reedsolomon.New(k, m, options...)
	requireNoError(t, errors.Join(actualErr, expectedErr))
	return encoderPair{actual.(localEncoder), expected.(localEncoder)}
}

// compareRandomCall makes the same call, which may be invalid, on both encoders.
func (p encoderPair) compareRandomCall(random *rand.Rand, shards [][]byte) error {
	k, n := p.expected.DataShards(), p.expected.TotalShards()
	shards = slices.Clone(shards)
	testdaemon.FillRandom(random.Int(), shards...)
	operation := random.IntN(6)
	if operation != 0 {
		_ = p.expected.Encode(shards) // Some sizes are invalid.
	}
	switch index := random.IntN(n); random.IntN(12) {
	case 0, 1:
		shards[index][len(shards[index])-1]++
	case 2:
		shards[index] = shards[index][1:]
	case 3:
		shards = shards[:n-1]
	}
	if operation > 1 {
		for _, index := range random.Perm(len(shards))[:min(random.IntN(n-k+2), len(shards))] {
			clear(shards[index])
			shards[index] = [][]byte{nil, shards[index][:0], make([]byte, 0, 1)}[random.IntN(3)]
		}
	}
	required := make([]bool, []int{k, n, k, n, k - 1}[random.IntN(5)])
	for i := range required {
		required[i] = random.IntN(2) == 0
	}

	run := func(encoder localEncoder, shards [][]byte) (isConsistent bool, err error) {
		switch operation {
		case 0:
			return false, encoder.Encode(shards)
		case 1:
			return encoder.Verify(shards)
		case 2:
			return false, encoder.Reconstruct(shards)
		case 3:
			return false, encoder.ReconstructData(shards)
		}
		return false, encoder.ReconstructSome(shards, required)
	}
	before, expectedShards := slices.Clone(shards), testdaemon.CloneShards(shards)
	expectedVerdict, expectedErr := run(p.expected, expectedShards)
	if verdict, err := run(p.actual, shards); verdict != expectedVerdict || err != expectedErr {
		return fmt.Errorf("operation %d returned %v, %v; expected %v, %v", operation, verdict, err, expectedVerdict, expectedErr)
	}
	for i, shard := range shards {
		if len(shard) > 0 && cap(before[i]) >= len(shard) && &shard[0] != &before[i][:1][0] {
			return fmt.Errorf("operation %d replaced shard %d; expected its capacity to be reused", operation, i)
		}
	}
	if err := testdaemon.CompareShards(shards, expectedShards); err != nil {
		return fmt.Errorf("operation %d: %w", operation, err)
	}
	return nil
}

func TestMatchesReedsolomon(t *testing.T) {
	daemon := testdaemon.StartForTest(t)
	for i, test := range []struct {
		k, m   int
		option reedsolomon.Option
		// The code expected on a daemon that lists it.
		codeName string
	}{
		{10, 4, reedsolomon.WithMaxGoroutines(1), "backblaze8"},
		{1, 1, reedsolomon.WithMaxGoroutines(1), "backblaze8"},
		{6, 3, reedsolomon.WithCauchyMatrix(), "isal-cauchy8"},
		{6, 3, reedsolomon.WithJerasureMatrix(), "jerasure-rs-van8"},
		{8, 6, reedsolomon.WithPAR1Matrix(), "matrix8"},
		{3, 2, reedsolomon.WithCustomMatrix([][]byte{{1, 1, 0}, {0, 7, 200}}), "matrix8"},
		{10, 4, reedsolomon.WithLeopardGF16(true), "leopard16"},
		{3, 9, reedsolomon.WithLeopardGF16(true), "leopard16"},
		{300, 20, reedsolomon.WithLeopardGF(true), "leopard16"},
		{20, 12, reedsolomon.WithLeopardGF(true), "leopard8"},
		{10, 4, reedsolomon.WithCheetah(reedsolomon.CheetahTowerLCH), ""},
		{4, 0, reedsolomon.WithMaxGoroutines(1), ""},
	} {
		t.Run(fmt.Sprintf("%d+%d %s", test.k, test.m, test.codeName), func(t *testing.T) {
			offloader := newTestOffloader(t, daemon.Address, Options{AlwaysOffload: true, Timeout: time.Minute})
			pair := newEncoderPair(t, offloader, test.k, test.m, test.option)
			sharedShardBytes := (minSharedStripeBytes/(test.k+test.m)/64 + 1) * 64
			for shardBytes, callCount := range map[int]int{100: 10, 192: 60, sharedShardBytes: 10} {
				shards := pair.actual.AllocAligned(shardBytes)
				random := rand.New(rand.NewPCG(uint64(shardBytes), uint64(i)))
				for range callCount {
					requireNoError(t, pair.compareRandomCall(random, shards))
				}
			}

			response, err := offloader.client.ListCodes(t.Context())
			requireNoError(t, err)
			counters := offloader.GetCounters()
			if slices.ContainsFunc(response.Codes, func(code *pb.CodeInfo) bool { return code.Name == test.codeName }) {
				code := pair.actual.(*encoder).getProfile().breaker.getCode()
				if code == nil || code.Name != test.codeName || counters.DaemonCalls < 5 || counters.BreakerTrips != 0 {
					t.Fatalf("code is %v and counters are %+v; expected calls with %s", code, counters, test.codeName)
				}
			} else if test.codeName != "jerasure-rs-van8" && counters.DaemonCalls+counters.FallbackCalls != 0 {
				t.Fatalf("counters are %+v; expected no calls to the daemon", counters)
			}
		})
	}
}

func TestNewReturnsReedsolomonErrors(t *testing.T) {
	offloader := newTestOffloader(t, "unix:"+t.TempDir()+"/absent", Options{})
	for _, shape := range [][2]int{{0, 1}, {1, -1}, {65536, 1}, {65533, 3}} {
		_, expected := reedsolomon.New(shape[0], shape[1])
		if encoder, err := offloader.New(shape[0], shape[1]); encoder != nil || err != expected {
			t.Fatalf("New%v returned %v, %v; expected nil, %v", shape, encoder, err, expected)
		}
	}
}

func TestMatchesReedsolomonWhileTheDaemonIsKilled(t *testing.T) {
	daemon := testdaemon.StartForTest(t)
	offloader := newTestOffloader(t, daemon.Address, Options{AlwaysOffload: true, Timeout: time.Minute})
	var callers errgroup.Group
	var shouldStop atomic.Bool
	for i := range 4 {
		pair := newEncoderPair(t, offloader, 12, 4, reedsolomon.WithLeopardGF16(i%2 == 0))
		shards := []localEncoder{pair.actual, pair.expected}[i/2].AllocAligned(64 << 10)
		callers.Go(func() (err error) {
			for random := rand.New(rand.NewPCG(2, uint64(i))); err == nil && !shouldStop.Load(); time.Sleep(time.Millisecond) {
				err = pair.compareRandomCall(random, shards)
			}
			return err
		})
	}
	defer func() {
		shouldStop.Store(true)
		requireNoError(t, callers.Wait())
	}()
	if offloader.client.GetSharedBytes() == 0 {
		t.Fatal("AllocAligned returned ordinary memory; expected shared memory")
	}
	for round := range 3 {
		before := offloader.GetCounters()
		testdaemon.WaitUntil(t, "calls use the daemon", func() bool { return offloader.GetCounters().DaemonCalls > before.DaemonCalls+20 })
		before = offloader.GetCounters()
		if round == 0 { // This guarantees calls in flight.
			daemon.Suspend()
			time.Sleep(100 * time.Millisecond)
		}
		daemon.Kill()
		testdaemon.WaitUntil(t, "the breaker opens", func() bool {
			now := offloader.GetCounters()
			return now.BreakerTrips > before.BreakerTrips && now.FallbackCalls > before.FallbackCalls && now.LocalCalls > before.LocalCalls+10
		})
		requireNoError(t, daemon.Restart())
	}
}

func TestSelectorProbesTheDaemon(t *testing.T) {
	offloader := newTestOffloader(t, testdaemon.StartForTest(t).Address, Options{Timeout: time.Minute})
	pair, random := newEncoderPair(t, offloader, 1000, 100), rand.New(rand.NewPCG(3, 3))
	shards := reedsolomon.AllocAligned(1100, 64)
	testdaemon.WaitUntil(t, "a call uses the daemon", func() bool {
		requireNoError(t, pair.compareRandomCall(random, shards))
		return offloader.GetCounters().DaemonCalls > 0
	})
}
