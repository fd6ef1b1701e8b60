//go:build linux

package parityd_test

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/reedsolomon"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"parityd.example/parityd.git/client/go/internal/testdaemon"
	"parityd.example/parityd.git/client/go/parityd"
)

// reedsolomon's default code, so that it can compute the expected bytes.
var testCode = parityd.Code{Name: "backblaze8", DataShards: 4, ParityShards: 3}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireStatus(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("error is %v; expected %v with %q", err, code, text)
	}
}

func newClient(t *testing.T, options parityd.Options) *parityd.Client {
	t.Helper()
	client, err := parityd.NewClient(options)
	requireNoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

// makeStripe returns an encoded stripe of testCode.
func makeStripe(t *testing.T, seed, shardBytes int) [][]byte {
	encoder, err := reedsolomon.New(4, 3)
	requireNoError(t, err)
	shards := reedsolomon.AllocAligned(7, shardBytes)
	testdaemon.FillRandom(seed, shards[:4]...)
	requireNoError(t, encoder.Encode(shards))
	return shards
}

// copyToMemory returns copies of shards that are adjacent in memory.
func copyToMemory(memory []byte, shards [][]byte) [][]byte {
	copy(memory, slices.Concat(shards...))
	return slices.Collect(slices.Chunk(memory[:len(shards)*len(shards[0])], len(shards[0])))
}

func clearShards(shards ...[]byte) {
	for _, shard := range shards {
		clear(shard)
	}
}

// forEachTransport runs test once for each way in which shards can reach the daemon.
func forEachTransport(t *testing.T, test func(t *testing.T, client *parityd.Client, allocate func(size int) []byte)) {
	daemon := testdaemon.StartForTest(t)
	for name, poolBytes := range map[string]int{"messages": -1, "pool": 0, "small pool": 2 << 20, "shared": 0, "shared input": 0} {
		t.Run(name, func(t *testing.T) {
			client := newClient(t, parityd.Options{Address: daemon.Address, PoolBytes: poolBytes, Background: name == "pool"})
			test(t, client, func(size int) (memory []byte) {
				var err error
				switch name {
				case "shared":
					memory, err = client.AllocShared(t.Context(), size)
				case "shared input":
					memory, err = client.AllocSharedInput(t.Context(), size)
				default:
					memory = make([]byte, size)
				}
				requireNoError(t, err)
				return memory
			})
		})
	}
}

func TestStripeOperations(t *testing.T) {
	forEachTransport(t, func(t *testing.T, client *parityd.Client, allocate func(int) []byte) {
		for _, shardBytes := range []int{1, 50_001, 1_300_003} {
			ctx, expected := t.Context(), makeStripe(t, shardBytes, shardBytes)
			shards := copyToMemory(allocate(7*shardBytes), expected)

			clearShards(shards[4:]...)
			requireNoError(t, client.Encode(ctx, testCode, shards[:4], shards[4:]))
			requireNoError(t, testdaemon.CompareShards(shards, expected))

			clearShards(shards[1], shards[5])
			requireNoError(t, client.Reconstruct(ctx, testCode, parityd.Select(shards, 6, 0, 2, 3), parityd.Select(shards, 5, 1)))
			requireNoError(t, testdaemon.CompareShards(shards, expected))

			for _, isCorrupt := range []bool{false, true} {
				if isCorrupt {
					shards[2][shardBytes/2] ^= 1
				}
				if isConsistent, err := client.Verify(ctx, testCode, parityd.Enumerate(shards, 0)); err != nil || isConsistent == isCorrupt {
					t.Fatalf("Verify returned %v, %v with isCorrupt=%v", isConsistent, err, isCorrupt)
				}
			}
			located, err := client.Locate(ctx, testCode, parityd.Enumerate(shards, 0), false)
			requireNoError(t, err)
			if c := located.Corrected; len(c) != 1 || c[0].Index != 2 || !bytes.Equal(c[0].Data, expected[2]) || located.CertainUpTo != 2 {
				t.Fatalf("Locate returned %d shards and CertainUpTo=%d; expected shard 2, corrected, and 2", len(c), located.CertainUpTo)
			}

			// By linearity, the deltas of all data shards from zero give the parity.
			clearShards(shards[4:]...)
			requireNoError(t, client.Update(ctx, testCode, parityd.Select(expected, 3, 0), shards[4:]))
			deltas := reedsolomon.AllocAligned(3, shardBytes)
			requireNoError(t, client.Update(ctx, testCode, parityd.Select(expected, 1, 2), deltas))
			for i, delta := range deltas {
				subtle.XORBytes(delta, delta, shards[4+i])
			}
			requireNoError(t, testdaemon.CompareShards(deltas, expected[4:]))
		}
	})
}

func TestBatchesReportEachStripe(t *testing.T) {
	forEachTransport(t, func(t *testing.T, client *parityd.Client, allocate func(int) []byte) {
		const invalidIndex = 2
		sizes := []int{64, 1000, 64, 700_000, 400_000, 400_000, 7}
		var expected, actual [][][]byte
		var encodes []parityd.EncodeStripe
		var reconstructs []parityd.ReconstructStripe
		for i, size := range sizes {
			stripe, code := makeStripe(t, i, size), testCode
			shards := copyToMemory(allocate(7*size), stripe)
			if i == invalidIndex {
				code.Name = "unknown"
			}
			expected, actual = append(expected, stripe), append(actual, shards)
			encodes = append(encodes, parityd.EncodeStripe{Code: code, Data: shards[:4], Parity: shards[4:]})
			reconstructs = append(reconstructs, parityd.ReconstructStripe{Code: code, Inputs: parityd.Enumerate(shards[3:], 3), Outputs: parityd.Enumerate(shards[:3], 0)})
		}
		for firstOutput, run := range map[int]func() []error{
			4: func() []error { return client.EncodeBatch(t.Context(), encodes) },
			0: func() []error { return client.ReconstructBatch(t.Context(), reconstructs) },
		} {
			for _, shards := range actual {
				clearShards(shards[firstOutput:][:3]...)
			}
			errs := run()
			for i := range sizes {
				if i == invalidIndex {
					requireStatus(t, errs[i], codes.InvalidArgument, "unknown")
				} else {
					requireNoError(t, errors.Join(errs[i], testdaemon.CompareShards(actual[i], expected[i])))
				}
			}
		}
	})
}

func TestStridedBatches(t *testing.T) {
	forEachTransport(t, func(t *testing.T, client *parityd.Client, allocate func(int) []byte) {
		for stripeCount, shardBytes := range map[int]int{700: 1001, 2: 400_000} {
			// Columns are independent, so the pieces of one wide stripe are stripes too.
			ctx, wideBytes := t.Context(), stripeCount*shardBytes
			expected, memory := makeStripe(t, 1, wideBytes), allocate(7*wideBytes)
			shards := copyToMemory(memory, expected)
			locate := func(indexes ...int) parityd.StridedShards {
				return parityd.StridedShards{Memory: memory, ShardStride: wideBytes, StripeStride: shardBytes, Indexes: indexes, Positions: indexes}
			}
			makeBatch := func(inputs, outputs parityd.StridedShards) parityd.StridedBatch {
				return parityd.StridedBatch{StripeCount: stripeCount, ShardBytes: shardBytes, Inputs: inputs, Outputs: outputs}
			}
			parity := locate()
			parity.Memory = memory[4*wideBytes:]

			clearShards(shards[4:]...)
			requireNoError(t, client.EncodeStrided(ctx, testCode, makeBatch(locate(), parity)))
			requireNoError(t, testdaemon.CompareShards(shards, expected))

			clearShards(shards[4:]...)
			requireNoError(t, client.UpdateStrided(ctx, testCode, makeBatch(locate(3, 2, 1, 0), parity)))
			requireNoError(t, testdaemon.CompareShards(shards, expected))

			clearShards(shards[0], shards[5])
			requireNoError(t, client.ReconstructStrided(ctx, testCode, makeBatch(locate(6, 1, 2, 3), locate(5, 0))))
			requireNoError(t, testdaemon.CompareShards(shards, expected))

			shards[3][0]++
			shards[6][wideBytes-1]++
			inconsistent, err := client.VerifyStrided(ctx, testCode, makeBatch(locate(0, 1, 2, 3, 4, 5, 6), locate()))
			if err != nil || !slices.Equal(inconsistent, []int{0, stripeCount - 1}) {
				t.Fatalf("VerifyStrided returned %v, %v; expected the first and last stripes", inconsistent, err)
			}

			requireStatus(t, client.EncodeStrided(ctx, testCode, makeBatch(locate(), locate())), codes.InvalidArgument, "overlap")
			parity.Memory = parity.Memory[:len(parity.Memory)-1]
			requireStatus(t, client.EncodeStrided(ctx, testCode, makeBatch(locate(), parity)), codes.InvalidArgument, "Outputs.Memory")
			parity.StripeStride = -1
			requireStatus(t, client.EncodeStrided(ctx, testCode, makeBatch(locate(), parity)), codes.InvalidArgument, "StripeStride=-1")
		}
	})
}

func TestStreams(t *testing.T) {
	const shardBytes = 2_500_001
	ctx, client := t.Context(), newClient(t, parityd.Options{Address: testdaemon.StartForTest(t).Address})
	expected := makeStripe(t, 1, shardBytes)
	read := func(index int) io.Reader { return bytes.NewReader(expected[index]) }
	var a, b, c bytes.Buffer
	requireNoError(t, client.EncodeStream(ctx, testCode, shardBytes, []io.Reader{read(0), read(1), read(2), read(3)}, []io.Writer{&a, &b, &c}))
	requireNoError(t, testdaemon.CompareShards([][]byte{a.Bytes(), b.Bytes(), c.Bytes()}, expected[4:]))

	reconstruct := func(code parityd.Code, size int64) error {
		a.Reset()
		b.Reset()
		return client.ReconstructStream(ctx, code, size, map[int]io.Reader{1: read(1), 2: read(2), 4: read(4), 6: read(6)}, map[int]io.Writer{3: &a, 0: &b})
	}
	requireNoError(t, reconstruct(testCode, shardBytes))
	requireNoError(t, testdaemon.CompareShards([][]byte{a.Bytes(), b.Bytes()}, [][]byte{expected[3], expected[0]}))
	requireStatus(t, reconstruct(parityd.Code{Name: "unknown"}, shardBytes), codes.InvalidArgument, "unknown")
	if err := reconstruct(testCode, shardBytes+1); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("error is %v for a short reader; expected io.ErrUnexpectedEOF", err)
	}
}

func TestProgressiveEncoder(t *testing.T) {
	client := newClient(t, parityd.Options{Address: testdaemon.StartForTest(t).Address})
	encode := func(code parityd.Code, shardBytes int, indexes ...int) error {
		expected, parity := makeStripe(t, 1, shardBytes), reedsolomon.AllocAligned(3, shardBytes)
		encoder, err := client.NewProgressiveEncoder(t.Context(), code, shardBytes)
		if err != nil {
			return err
		}
		defer encoder.Close()
		for _, index := range indexes {
			if err := encoder.Add(index, expected[index]); err != nil {
				return err
			}
		}
		if err := encoder.Finish(parity); err != nil {
			return err
		}
		return testdaemon.CompareShards(parity, expected[4:])
	}
	requireNoError(t, encode(testCode, 5, 2, 0, 3, 1))
	requireNoError(t, encode(testCode, 4_500_001, 2, 0, 3, 1))
	requireStatus(t, encode(testCode, 5, 2, 0, 3), codes.InvalidArgument, "")
	requireStatus(t, encode(parityd.Code{Name: "unknown"}, 5), codes.InvalidArgument, "unknown")
}

func TestInformationCalls(t *testing.T) {
	t.Setenv("PARITYD_SERVER", testdaemon.StartForTest(t).Address)
	ctx, client := t.Context(), newClient(t, parityd.Options{})
	health, healthErr := client.GetHealth(ctx)
	devices, devicesErr := client.ListDevices(ctx)
	codeList, codesErr := client.ListCodes(ctx)
	stats, statsErr := client.GetStats(ctx)
	chosen, chooseErr := client.ChooseShards(ctx, testCode, []int{6, 5, 1, 2, 3}, []int{0})
	requireNoError(t, errors.Join(healthErr, devicesErr, codesErr, statsErr, chooseErr))
	actual := fmt.Sprint(health.Serving, devices.Devices[0].Id, codeList.Limits.MaxBatchStripes, stats.SharedRegions, chosen)
	if expected := fmt.Sprint(true, "cpu", 4096, 0, []int{1, 2, 5, 6}); actual != expected {
		t.Fatalf("results are %s; expected %s", actual, expected)
	}
}

func TestInvalidArguments(t *testing.T) {
	ctx, client := t.Context(), newClient(t, parityd.Options{Address: testdaemon.StartForTest(t).Address})
	s := makeStripe(t, 1, 64)
	_, addressErr := parityd.NewClient(parityd.Options{Address: "/no/scheme"})
	_, sizeErr := client.AllocShared(ctx, -1)
	sameStripe := parityd.EncodeStripe{Code: testCode, Data: s[:4], Parity: s[4:]}
	for text, err := range map[string]error{
		"expected unix:PATH":      addressErr,
		"size is -1":              sizeErr,
		"no input shards":         client.Encode(ctx, testCode, nil, s[4:]),
		"expected ParityShards=3": client.Encode(ctx, testCode, s[:4], s[5:]),
		"shard 6 has 0 bytes":     client.Encode(ctx, testCode, s[:4], [][]byte{s[4], s[5], nil}),
		"an output overlaps":      client.Encode(ctx, testCode, s[:4], s[3:6]),
		"overlaps another":        client.EncodeBatch(ctx, []parityd.EncodeStripe{sameStripe, sameStripe})[0],
		"4294967295":              client.Reconstruct(ctx, testCode, parityd.Enumerate(s[:4], -1), parityd.Select(s, 5)),
		"":                        client.Encode(ctx, testCode, make([][]byte, 4), make([][]byte, 3)),
	} {
		requireStatus(t, err, codes.InvalidArgument, text)
	}
}
