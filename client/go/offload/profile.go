package offload

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"

	"github.com/klauspost/reedsolomon"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"parityd.example/parityd.git/client/go/parityd"
	pb "parityd.example/parityd.git/client/go/paritydv1"
)

const (
	maxProfileCount  = 256
	sampleShardBytes = 128
)

var (
	leopardCodeNames = []string{"leopard16", "leopard8"}
	matrixCodeNames  = []string{"backblaze8", "isal-cauchy8", "jerasure-rs-van8", "matrix8"}

	errNoMatchingCode = errors.New("parityd: the daemon lists no code with this encoder's parity")
)

// profileKey is equal for encoders that compute the same parity in the same way.
type profileKey struct {
	backend                  reflect.Type
	dataShards, parityShards int
	matrix                   string
}

// profile is what is known about one code. Encoders share it, since many programs create an
// encoder for each object.
type profile struct {
	breaker *breaker

	mutex     sync.RWMutex
	selectors map[callClass]*selector
}

func (o *Offloader) getProfile(e *encoder) *profile {
	key := profileKey{backend: reflect.TypeOf(e.localEncoder), dataShards: e.DataShards(), parityShards: e.ParityShards()}
	names := leopardCodeNames
	if !e.isLeopard {
		key.matrix, names = extractMatrix(e.localEncoder), matrixCodeNames
	}
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if p := o.profiles[key]; p != nil {
		return p
	}
	if len(o.profiles) == maxProfileCount {
		clear(o.profiles)
	}
	sample, sampleErr := encodeSample(e.localEncoder)
	p := &profile{selectors: map[callClass]*selector{}}
	p.breaker = newBreaker(o, func(ctx context.Context) (*parityd.Code, error) {
		if sampleErr != nil {
			return nil, sampleErr
		}
		return identifyCode(ctx, o.client, key, names, sample)
	})
	o.profiles[key] = p
	return p
}

// extractMatrix returns the coefficients of a GF(2^8) encoder, which are the parity of the identity.
func extractMatrix(local localEncoder) string {
	shards := reedsolomon.AllocAligned(local.TotalShards(), local.DataShards())
	for i := range local.DataShards() {
		shards[i][i] = 1
	}
	_ = local.Encode(shards) // It fails only for invalid shards.
	return string(slices.Concat(shards[local.DataShards():]...))
}

func encodeSample(local localEncoder) ([]parityd.Shard, error) {
	shards, random := reedsolomon.AllocAligned(local.TotalShards(), sampleShardBytes), rand.NewChaCha8([32]byte{})
	for _, shard := range shards[:local.DataShards()] {
		_, _ = random.Read(shard) // It never fails.
	}
	return parityd.Enumerate(shards, 0), local.Encode(shards)
}

// identifyCode returns the first code that the daemon lists and under which sample is consistent.
// Two different linear codes agree on a random stripe with negligible probability.
func identifyCode(ctx context.Context, client *parityd.Client, key profileKey, names []string, sample []parityd.Shard) (*parityd.Code, error) {
	response, err := client.ListCodes(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(response.Codes, func(info *pb.CodeInfo) bool { return info.Name == name }) {
			continue
		}
		code := &parityd.Code{Name: name, DataShards: key.dataShards, ParityShards: key.parityShards}
		if name == "matrix8" {
			for _, coefficient := range []byte(key.matrix) {
				code.Matrix = append(code.Matrix, uint32(coefficient))
			}
		}
		// InvalidArgument means that the code does not allow this shape.
		if isConsistent, err := client.Verify(ctx, *code, sample); isConsistent {
			return code, nil
		} else if err != nil && status.Code(err) != codes.InvalidArgument {
			return nil, err
		}
	}
	return nil, errNoMatchingCode
}

func (p *profile) getSelector(c call) *selector {
	class := c.getClass()
	p.mutex.RLock()
	s := p.selectors[class]
	p.mutex.RUnlock()
	if s != nil {
		return s
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.selectors[class] == nil {
		p.selectors[class] = &selector{}
	}
	return p.selectors[class]
}

// runsOnlyLocally reports whether there have been calls, and no class of them prefers the daemon.
func (p *profile) runsOnlyLocally() bool {
	p.mutex.RLock()
	defer p.mutex.RUnlock()
	for _, s := range p.selectors {
		if s.isDaemonPreferred() {
			return false
		}
	}
	return len(p.selectors) > 0
}
