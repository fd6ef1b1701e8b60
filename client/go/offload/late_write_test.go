//go:build linux

package offload

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"parityd.example/parityd.git/client/go/internal/testdaemon"
	pb "parityd.example/parityd.git/client/go/paritydv1"
)

// hungDaemon never answers Encode, and keeps its regions so that it can write the outputs later.
type hungDaemon struct {
	pb.UnimplementedCoderServiceServer
	pb.UnimplementedInfoServiceServer
	requests chan *pb.EncodeRequest
	// From token to file descriptor.
	regions sync.Map
}

func (*hungDaemon) ListCodes(context.Context, *pb.ListCodesRequest) (*pb.ListCodesResponse, error) {
	return &pb.ListCodesResponse{Codes: []*pb.CodeInfo{{Name: "backblaze8"}}, Limits: &pb.Limits{SharedMemorySocket: ".regions"}}, nil
}

func (*hungDaemon) Verify(context.Context, *pb.VerifyRequest) (*pb.VerifyResponse, error) {
	return &pb.VerifyResponse{Consistent: true}, nil
}

func (d *hungDaemon) Encode(ctx context.Context, request *pb.EncodeRequest) (*pb.EncodeResponse, error) {
	d.requests <- request
	<-ctx.Done()
	return nil, ctx.Err()
}

func (d *hungDaemon) serveRegions(t *testing.T, listener *net.UnixListener) {
	for token := byte(0); ; token++ {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return
		}
		size := make([]byte, 8)
		_, readErr := conn.Read(size)
		file, createErr := unix.MemfdCreate("region", unix.MFD_CLOEXEC)
		truncateErr := unix.Ftruncate(file, int64(binary.LittleEndian.Uint64(size)))
		t.Cleanup(func() { conn.Close(); unix.Close(file) })
		d.regions.Store(token, file)
		_, _, writeErr := conn.WriteMsgUnix([]byte{0, token}, unix.UnixRights(file), nil)
		if err := errors.Join(readErr, createErr, truncateErr, writeErr); err != nil {
			t.Error(err)
		}
	}
}

func TestLateWritesDoNotReachTheFallbacksOutputs(t *testing.T) {
	const shardBytes = 256 << 10
	daemon, server, path := &hungDaemon{requests: make(chan *pb.EncodeRequest, 1)}, grpc.NewServer(), filepath.Join(t.TempDir(), "s")
	pb.RegisterCoderServiceServer(server, daemon)
	pb.RegisterInfoServiceServer(server, daemon)
	listener, listenErr := net.Listen("unix", path)
	regionListener, regionErr := net.ListenUnix("unixpacket", &net.UnixAddr{Name: path + ".regions"})
	requireNoError(t, errors.Join(listenErr, regionErr))
	go server.Serve(listener)
	go daemon.serveRegions(t, regionListener)
	defer server.Stop()
	defer regionListener.Close()

	offloader := newTestOffloader(t, "unix:"+path, Options{AlwaysOffload: true, Timeout: 2 * time.Second})
	pair := newEncoderPair(t, offloader, 4, 2)
	shards := pair.actual.AllocAligned(shardBytes)
	testdaemon.FillRandom(1, shards...)
	expected := testdaemon.CloneShards(shards)
	requireNoError(t, errors.Join(pair.actual.Encode(shards), pair.expected.Encode(expected)))
	if c := offloader.GetCounters(); c.FallbackCalls != 1 || c.BreakerTrips != 1 || !errors.Is(c.LastError, context.DeadlineExceeded) {
		t.Fatalf("counters are %+v; expected one fallback and one trip after a timeout", c)
	}

	memory := (<-daemon.requests).SharedMemory
	if len(memory.GetRegions()) != 2 {
		t.Fatalf("the request has %d regions; expected the caller's and the pool's", len(memory.GetRegions()))
	}
	for i := 4; i < 6; i++ {
		file, _ := daemon.regions.Load(memory.Regions[memory.RegionNumbers[i]][0])
		_, err := unix.Pwrite(file.(int), make([]byte, shardBytes), int64(memory.Offsets[i]))
		requireNoError(t, err)
	}
	requireNoError(t, testdaemon.CompareShards(shards, expected))
}
