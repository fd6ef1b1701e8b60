package main

import (
	"encoding/binary"
	"log"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/klauspost/reedsolomon"
)

const (
	minWorkingSetBytes = 512 << 20 // More than the caches hold.
	stripesPerBatch    = 256
)

type shape struct {
	k, m, shardBytes, paddedBytes, threadCount int
}

func (s shape) getStripeBytes() int { return (s.k + s.m) * s.paddedBytes }

// A stripeSet holds seeded stripes. Of n threads, thread i uses stripes i, i + n, and so on.
type stripeSet struct {
	shape
	stripes [][]byte
	// Each pattern lists the m shards that are not read: min(k, m) data shards, then parity shards.
	patterns [][]int
}

func runOnThreads(count int, body func(thread int)) {
	var group sync.WaitGroup
	for thread := range count {
		group.Go(func() { body(thread) })
	}
	group.Wait()
}

// makeWord is cheap to recompute, and the library's speed does not depend on the data.
func makeWord(stripe, offset int) uint64 {
	product := (uint64(stripe)<<32 + uint64(offset) + 1) * 0x9E3779B97F4A7C15
	return product ^ product>>29
}

func newStripeSet(shape shape, variant variant) *stripeSet {
	count := max(shape.threadCount, minWorkingSetBytes/shape.getStripeBytes())
	set := &stripeSet{shape: shape, stripes: reedsolomon.AllocAligned(count, shape.getStripeBytes())}
	lostCount := min(shape.k, shape.m)
	for range min(max((1<<20)/(shape.k+shape.m), 16), 1024) {
		pattern := rand.Perm(shape.k)[:lostCount]
		for _, parity := range rand.Perm(shape.m)[lostCount:] {
			pattern = append(pattern, shape.k+parity)
		}
		set.patterns = append(set.patterns, pattern)
	}
	set.forEachStripe(func(index int, stripe []byte) {
		for offset := 0; offset < len(stripe); offset += 8 {
			binary.LittleEndian.PutUint64(stripe[offset:], makeWord(index, offset))
		}
		set.codeStripe(variant, stripe, nil, make([][]byte, shape.k+shape.m))
	})
	return set
}

func (s *stripeSet) forEachStripe(body func(index int, stripe []byte)) {
	runOnThreads(s.threadCount, func(thread int) {
		for index := thread; index < len(s.stripes); index += s.threadCount {
			body(index, s.stripes[index])
		}
	})
}

// codeStripe encodes if erased is nil, and otherwise reconstructs the data. It first corrupts the
// outputs, so that verifyData detects a no-op. shards is scratch space.
func (s *stripeSet) codeStripe(variant variant, stripe []byte, erased []int, shards [][]byte) {
	for start := 0; start < s.paddedBytes; start += variant.stripBytes {
		end := min(start+variant.stripBytes, s.paddedBytes)
		for i := range shards {
			shards[i] = stripe[i*s.paddedBytes:][start:end:end]
		}
		if erased == nil {
			shards[s.k][0]++
			check(variant.encoder.Encode(shards))
			continue
		}
		shards[erased[0]][0]++
		for _, index := range erased {
			shards[index] = shards[index][:0] // The library writes into the remaining capacity.
		}
		check(variant.encoder.ReconstructData(shards))
	}
}

// measureRound returns GB/s of source data, as the sum of the callers' own rates.
func (s *stripeSet) measureRound(variant variant, op string, duration time.Duration) float64 {
	var mutex sync.Mutex
	stripesPerSecond := 0.0
	runOnThreads(variant.callerCount, func(caller int) {
		shards := make([][]byte, s.k+s.m)
		ownCount := len(s.stripes) / variant.callerCount
		first, count, start := rand.IntN(ownCount), 0, time.Now()
		var erased []int
		for ; count == 0 || time.Since(start) < duration; count++ {
			if op == "reconstruct" || op == "reconstruct-batch" && count%stripesPerBatch == 0 {
				erased = s.patterns[rand.IntN(len(s.patterns))]
			}
			stripe := s.stripes[(first+count)%ownCount*variant.callerCount+caller]
			s.codeStripe(variant, stripe, erased, shards)
		}
		rate := float64(count) / time.Since(start).Seconds()
		mutex.Lock()
		defer mutex.Unlock()
		stripesPerSecond += rate
	})
	return 1e-9 * stripesPerSecond * float64(s.k*s.shardBytes)
}

// verifyData also detects wrong parity, if a reconstruction has used it.
func (s *stripeSet) verifyData() {
	s.forEachStripe(func(index int, stripe []byte) {
		for offset := 0; offset < s.k*s.paddedBytes; offset += 8 {
			if binary.LittleEndian.Uint64(stripe[offset:]) != makeWord(index, offset) {
				log.Fatalf("wrong data in stripe %d at offset %d", index, offset)
			}
		}
	})
}
