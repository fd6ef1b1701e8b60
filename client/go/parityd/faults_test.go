//go:build linux

package parityd_test

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"parityd.example/parityd.git/client/go/internal/testdaemon"
	"parityd.example/parityd.git/client/go/parityd"
	pb "parityd.example/parityd.git/client/go/paritydv1"
)

// faultInjectingProxy forwards Encode to a daemon, with a fault in the first faultCount calls.
type faultInjectingProxy struct {
	pb.UnimplementedCoderServiceServer
	daemon     pb.CoderServiceClient
	fault      string
	faultCount atomic.Int32
}

func (p *faultInjectingProxy) Encode(ctx context.Context, request *pb.EncodeRequest) (*pb.EncodeResponse, error) {
	hasFault := p.faultCount.Add(-1) >= 0
	if hasFault && p.fault == "busy" {
		grpc.SetTrailer(ctx, metadata.Pairs("parityd-answered", "1", "grpc-retry-pushback-ms", "1"))
		return nil, status.Error(codes.Unavailable, "full")
	}
	if hasFault && p.fault == "corrupt request" {
		request.Shards[1].Data[0]++
	}
	var trailer metadata.MD
	response, err := p.daemon.Encode(ctx, request, grpc.Trailer(&trailer))
	grpc.SetTrailer(ctx, trailer)
	if hasFault && p.fault == "corrupt response" {
		response.Shards[1].Data[0]++
	}
	if hasFault && p.fault == "missing CRC" {
		response.Shards[1].Crc32C = nil
	}
	return response, err
}

func TestRetries(t *testing.T) {
	daemon := pb.NewCoderServiceClient(newClient(t, parityd.Options{Address: testdaemon.StartForTest(t).Address}).Conn())
	for _, test := range []struct {
		fault      string
		faultCount int32
		expected   codes.Code
	}{
		{"busy", 6, codes.OK},
		{"corrupt request", 3, codes.OK},
		{"corrupt request", 4, codes.DataLoss},
		{"corrupt response", 3, codes.OK},
		{"corrupt response", 4, codes.DataLoss},
		{"missing CRC", 1, codes.Unimplemented},
	} {
		proxy, server := &faultInjectingProxy{daemon: daemon, fault: test.fault}, grpc.NewServer()
		proxy.faultCount.Store(test.faultCount)
		pb.RegisterCoderServiceServer(server, proxy)
		healthServer := health.NewServer()
		healthServer.SetServingStatus("parityd.v1.CoderService", grpc_health_v1.HealthCheckResponse_SERVING)
		grpc_health_v1.RegisterHealthServer(server, healthServer)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		requireNoError(t, err)
		go server.Serve(listener)
		t.Cleanup(server.Stop)

		expected := makeStripe(t, 1, 100)
		shards := testdaemon.CloneShards(expected)
		clearShards(shards[4:]...)
		err = newClient(t, parityd.Options{Address: listener.Addr().String()}).Encode(t.Context(), testCode, shards[:4], shards[4:])
		if status.Code(err) != test.expected {
			t.Fatalf("%+v: error is %v", test, err)
		}
		if err == nil {
			requireNoError(t, testdaemon.CompareShards(shards, expected))
		}
	}
}

func TestUnansweredCallInvalidatesOnlyBuffersWrittenInPlace(t *testing.T) {
	const shardBytes = 64 << 10
	daemon := testdaemon.StartForTest(t)
	client, expected := newClient(t, parityd.Options{Address: daemon.Address}), makeStripe(t, 1, shardBytes)
	shared, sharedErr := client.AllocShared(t.Context(), 7*shardBytes)
	input, inputErr := client.AllocSharedInput(t.Context(), 7*shardBytes)
	requireNoError(t, errors.Join(sharedErr, inputErr))

	for i, memory := range [][]byte{shared, input, make([]byte, 7*shardBytes)} {
		shards := copyToMemory(memory, expected)
		encode := func(ctx context.Context) error { return client.Encode(ctx, testCode, shards[:4], shards[4:]) }
		requireNoError(t, encode(t.Context()))
		daemon.Suspend()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(200*time.Millisecond, cancel)
		if err := encode(ctx); !errors.Is(err, context.Canceled) {
			t.Fatalf("error is %v; expected context.Canceled", err)
		}
		daemon.Resume()
		if i == 0 {
			requireStatus(t, encode(t.Context()), codes.FailedPrecondition, "allocate a new buffer")
		} else {
			clearShards(shards[4:]...)
			requireNoError(t, errors.Join(encode(t.Context()), testdaemon.CompareShards(shards, expected)))
		}
	}
}

func TestDaemonRestart(t *testing.T) {
	const shardBytes = 1 << 20
	daemon := testdaemon.StartForTest(t)
	ctx, client, expected := t.Context(), newClient(t, parityd.Options{Address: daemon.Address}), makeStripe(t, 1, shardBytes)
	memory, err := client.AllocShared(ctx, 7*shardBytes)
	requireNoError(t, err)
	shards, ordinary := copyToMemory(memory, expected), testdaemon.CloneShards(expected)
	requireNoError(t, client.Encode(ctx, testCode, ordinary[:4], ordinary[4:]))

	daemon.Kill()
	requireStatus(t, client.Encode(ctx, testCode, ordinary[:4], ordinary[4:]), codes.Unavailable, "cannot reach the daemon at "+daemon.Address)
	requireNoError(t, daemon.Restart())
	testdaemon.WaitUntil(t, "the client reconnects", func() bool {
		_, err := client.GetHealth(ctx)
		return err == nil
	})
	clearShards(shards[4:]...)
	requireNoError(t, errors.Join(client.Encode(ctx, testCode, shards[:4], shards[4:]), testdaemon.CompareShards(shards, expected)))
}

func TestConcurrentCallsShareAPoolThatTheDaemonLimits(t *testing.T) {
	daemon := testdaemon.StartForTest(t)
	client, expected := newClient(t, parityd.Options{Address: daemon.Address}), makeStripe(t, 1, 1<<20)
	// First with capacity for a few regions, and then for none.
	for _, isDaemonFull := range []bool{false, true} {
		var buffers [][]byte
		if isDaemonFull {
			client = newClient(t, parityd.Options{Address: daemon.Address})
			for buffer, err := []byte(nil), error(nil); err == nil; buffers = append(buffers, buffer) {
				buffer, err = client.AllocShared(t.Context(), 4<<20)
			}
		}
		var group errgroup.Group
		for range 16 {
			group.Go(func() error {
				parity := [][]byte{make([]byte, 1<<20), make([]byte, 1<<20), make([]byte, 1<<20)}
				return errors.Join(client.Encode(t.Context(), testCode, expected[:4], parity), testdaemon.CompareShards(parity, expected[4:]))
			})
		}
		requireNoError(t, group.Wait())
		runtime.KeepAlive(buffers)
	}
}

func TestSharedBufferLivesAsLongAsAnySliceOfIt(t *testing.T) {
	ctx, client := t.Context(), newClient(t, parityd.Options{Address: testdaemon.StartForTest(t).Address})
	waitForRegionCount := func(count uint32) {
		testdaemon.WaitUntil(t, "the region count matches", func() bool {
			runtime.GC()
			stats, err := client.GetStats(ctx)
			return err == nil && stats.SharedRegions == count
		})
	}
	var tails [][]byte
	for range 3 {
		buffer, err := client.AllocShared(ctx, 100_000)
		requireNoError(t, err)
		tails = append(tails, append(buffer[99_999:99_999], 7))
	}
	tails[0] = nil
	waitForRegionCount(2)
	client.FreeShared(tails[1])
	client.FreeShared(tails[1])
	waitForRegionCount(1)
	client.Close()
	if tails[1][0] != 0 || tails[2][0] != 7 {
		t.Fatalf("the freed buffer has %d and the live one %d; expected 0 and 7", tails[1][0], tails[2][0])
	}
}
